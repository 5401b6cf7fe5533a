# An agent improves the issue's wording and posts a plan. No code is written until someone comments `/ticketpod approve`;
# `/ticketpod reject NOTE` asks for another plan. After a person's merge, the change is verified where it is deployed.
apiVersion: ticketpod.dev/v1alpha1
kind: Project
metadata:
  name: shop
spec:
  repositories:
    - url: https://git.example.com/acme/shop
  codeHost: {type: gitea, secretRef: {name: gitea}}
  agents:
    default: {cli: claude, secretRef: {name: anthropic}}
  setup: npm ci
  workflow:
    preset: plan-first
    commands:
      gate: npm test && npm run lint && npm run typecheck
  # Leave one out to skip its verification.
  environments:
    # The response holds the hash of the deployed commit.
    - {name: dev, url: https://dev.shop.example.com, versionURL: https://dev.shop.example.com/version}
    # The deploy job sets the status `deploy/staging` on the commit.
    - {name: staging, url: https://staging.shop.example.com}
---
apiVersion: ticketpod.dev/v1alpha1
kind: Ticket
metadata:
  name: shop-12
spec:
  project: shop
  issue: 12
