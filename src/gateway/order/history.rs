//! The earlier runs that a run is told about, and what its report must account for.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::Subject;
use crate::{
    api::{AgentRunSpec, Duty, Note, NoteKind, Publish, RepositoryCommit, Role, names},
    protocol::{Expectations, Finding, Item, Part, Report, Response},
    store::{self, Store},
    workflow::markdown,
};

#[derive(Default)]
pub struct History {
    /// By run. One that ended on a fault or a question has none.
    pub reports: BTreeMap<String, Report>,
    /// The commits that `spec.previous` judged.
    pub seen: Vec<RepositoryCommit>,
}

impl History {
    pub async fn read(store: &Store, namespace: &str, spec: &AgentRunSpec) -> Result<Self, store::Error> {
        let noted = spec.notes.iter().filter_map(|note| note.run.as_ref());
        let runs =
            spec.inputs.iter().map(|input| &input.run).chain(noted).chain(&spec.previous).chain(&spec.answered_by);
        let read = |run: String| async move {
            Ok::<_, store::Error>(store.run(namespace, &run).report().await?.map(|report| (run, report)))
        };
        let reads: Vec<_> = runs.cloned().map(read).collect();
        let reports = try_join_all(reads).await?.into_iter().flatten().collect();
        let previous = match &spec.previous {
            Some(run) => store.run(namespace, run).record().await?,
            None => None,
        };
        Ok(Self { reports, seen: previous.map(|record| record.commits).unwrap_or_default() })
    }

    pub fn report(&self, run: Option<&String>) -> Option<&Report> {
        self.reports.get(run?)
    }

    /// The findings that come with a note, under the ids by which dev answers them.
    pub fn findings(&self, note: &Note) -> Vec<Item> {
        let Some((run, report)) = note.run.as_ref().zip(self.report(note.run.as_ref())) else { return Vec::new() };
        let item = |(index, finding)| Item {
            id: format!("{}{}", names::slug(&note.from, 40), id_suffix(run, index)),
            text: describe(finding),
        };
        report.findings.iter().enumerate().map(item).collect()
    }

    /// Dev's own answer to one finding of `spec.previous`. A summary that stands in for one is the author's context,
    /// which a reviewer never gets.
    pub fn answer(&self, spec: &AgentRunSpec, index: usize) -> Option<&Response> {
        let (dev, suffix) = (self.report(spec.answered_by.as_ref())?, id_suffix(spec.previous.as_ref()?, index));
        let answers = |response: &&Response| response.id.to_lowercase().ends_with(&suffix.to_lowercase());
        dev.responses.iter().find(answers).filter(|response| response.reason != dev.summary)
    }

    /// The test cases of all inputs. Plans that were written side by side may have used the same ids.
    pub fn cases(&self, spec: &AgentRunSpec) -> Vec<Item> {
        let mut cases: Vec<Item> = Vec::new();
        for (plan, report) in spec.inputs.iter().filter_map(|input| self.reports.get(&input.run)).enumerate() {
            for mut case in report.plan.iter().cloned() {
                while cases.iter().any(|other| other.id.eq_ignore_ascii_case(&case.id)) {
                    case.id = format!("{}.{}", case.id, plan + 1);
                }
                cases.push(case);
            }
        }
        cases
    }

    pub(super) fn expectations(&self, subject: Subject) -> Expectations {
        let (spec, mut expected) = (subject.spec, Expectations::default());
        if spec.role == Role::Review && spec.duty == Some(Duty::Gate) {
            let criteria = markdown::criteria(&subject.brief.description).into_iter().zip(1..);
            expected.criteria = criteria.map(|(text, number)| Item { id: format!("AC{number}"), text }).collect();
        }
        if subject.tests() {
            expected.cases = self.cases(spec);
            expected.screenshots = subject.needs_screenshots();
        }
        let plans_tests = spec.role == Role::Qa && spec.duty == Some(Duty::Prepare);
        let rewrites = subject.stage().is_some_and(|stage| stage.publish == Some(Publish::Description));
        let parts = [
            (Part::Plan, plans_tests && subject.is_model()),
            (Part::Cases, expected.screenshots && subject.is_model()),
            (Part::Output, rewrites && spec.duty != Some(Duty::UpdateBase)),
        ];
        expected.required = parts.into_iter().filter_map(|(part, is_required)| is_required.then_some(part)).collect();
        if spec.role == Role::Dev {
            let items = |note: &Note| match note.kind {
                NoteKind::Failure => self.findings(note),
                NoteKind::Comment => vec![Item { id: note.id.clone(), text: note.text.clone() }],
                NoteKind::Answer | NoteKind::Redirect | NoteKind::Retry => Vec::new(),
            };
            for item in spec.notes.iter().flat_map(items) {
                if !expected.responses.iter().any(|other| other.id == item.id) {
                    expected.responses.push(item);
                }
            }
        }
        expected
    }
}

/// The run's digest keeps apart the findings of lanes and of rounds, and lets a reviewer find the answers to its own.
fn id_suffix(run: &str, index: usize) -> String {
    format!("-{}.F{}", names::digest([run], 5), index + 1)
}

/// Such as `P1 src/cart.js:12: The total is not rounded`.
pub fn describe(finding: &Finding) -> String {
    let place = place(finding).map(|place| format!(" {place}")).unwrap_or_default();
    format!("{}{place}: {}", finding.severity, finding.message.trim())
}

pub fn place(finding: &Finding) -> Option<String> {
    let path: Vec<_> = finding.repository.iter().chain(&finding.file).map(String::as_str).collect();
    let line = finding.line.map(|line| format!(":{line}")).unwrap_or_default();
    (!path.is_empty()).then(|| path.join("/") + &line)
}
