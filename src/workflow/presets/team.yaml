- {name: test-plan, agent: {role: qa, skill: test-plan}, publish: comment}
- {name: plan, agent: {role: review, skill: plan, using: [default, second]}}
- name: cross-review
  agent: {role: review, skill: review-plan, using: [default, second], crossRead: true}
  reads: [plan]
  onFail: plan
  maxRounds: 3
- {name: merge-plans, agent: {role: review, skill: merge-plans, using: [third]}, reads: [plan, cross-review], publish: comment}
- {name: implement, agent: {role: dev, skill: implement}, reads: [test-plan, merge-plans]}
- {name: pull-request, pullRequest: {}}
- {name: review, agent: {role: review, skill: review, using: [second]}, onFail: implement}
- {name: qa, agent: {role: qa, skill: browser-qa}, onFail: implement, maxRounds: 12}
- {name: ci, checks: {}, onFail: implement}
- {name: merge, merge: {by: human}}
