//! Whether a run may make another request.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use kube::ResourceExt;

use crate::api::{Budget, Fault, FaultKind, Ledger, Project, Ticket, Usage};

/// What has been used so far.
#[derive(Default)]
pub struct Used {
    pub run: Usage,
    pub ticket: Usage,
}

pub fn applies(project: &Project, ticket: &Ticket) -> bool {
    let budgets = &project.spec.budget;
    [&budgets.run, &budgets.ticket, &budgets.day, &ticket.spec.budget]
        .into_iter()
        .flatten()
        .any(|budget| budget.tokens.is_some() || budget.usd.is_some())
}

/// Refuses once any budget is spent. `unpriced` is the request's model, if it has no price.
pub fn check(
    project: &Project,
    ticket: &Ticket,
    used: &Used,
    unpriced: Option<&str>,
    now: Timestamp,
) -> Result<(), Fault> {
    let date = date_of(now);
    let ledger = project.status.as_ref().and_then(|status| status.usage.as_ref());
    let today =
        ledger.filter(|ledger| ledger.date >= Some(date)).map(|ledger| ledger.today.clone()).unwrap_or_default();
    let midnight = date.tomorrow().and_then(|date| date.to_zoned(TimeZone::UTC)).ok().map(|start| start.timestamp());
    let (of_project, of_ticket) = (format!("Project {}", project.name_any()), format!("Ticket {}", ticket.name_any()));
    let budgets = &project.spec.budget;
    // The day's comes last, since waiting for midnight helps only when no other is spent.
    for (budget, used, whose, field, owner, until) in [
        (&ticket.spec.budget, &used.ticket, "ticket", "spec.budget", &of_ticket, None),
        (&budgets.ticket, &used.ticket, "ticket", "spec.budget.ticket", &of_project, None),
        (&budgets.run, &used.run, "run", "spec.budget.run", &of_project, None),
        (&budgets.day, &today, "day", "spec.budget.day", &of_project, midnight),
    ] {
        let Some(budget) = budget else { continue };
        if let Some((unit, amount)) = spent(budget, used) {
            let or_wait = if until.is_some() { ", or wait until midnight UTC" } else { "" };
            let message = format!("The {whose}'s budget is spent: {amount}. Raise {field}.{unit} of {owner}{or_wait}.");
            return Err(Fault { kind: FaultKind::BudgetSpent, message, until });
        }
        if let Some(model) = unpriced.filter(|_| budget.usd.is_some()) {
            let message = format!(
                "The model {model:?} has no known price, so {field}.usd of {owner} cannot be held. Add the model to \
                 the Helm chart's `prices`, or give the budget in tokens."
            );
            return Err(Fault::new(FaultKind::Misconfigured, message));
        }
    }
    Ok(())
}

/// The limit that is reached, and how far.
#[expect(clippy::cast_precision_loss, reason = "exact up to nine billion dollars")]
fn spent(budget: &Budget, used: &Usage) -> Option<(&'static str, String)> {
    let (tokens, dollars) = (used.tokens(), used.micro_usd as f64 / 1e6);
    let in_tokens =
        budget.tokens.filter(|cap| tokens >= *cap).map(|cap| ("tokens", format!("{tokens} of {cap} tokens")));
    in_tokens.or_else(|| budget.usd.filter(|cap| dollars >= *cap).map(|cap| ("usd", format!("${dollars} of ${cap}"))))
}

fn date_of(time: Timestamp) -> Date {
    TimeZone::UTC.to_datetime(time).date()
}

/// Adds to a Project's ledger. Its day never goes back, whatever one replica's clock says.
pub fn enter(ledger: &mut Ledger, usage: &Usage, now: Timestamp) {
    let date = Some(date_of(now));
    if ledger.date < date {
        (ledger.date, ledger.today) = (date, Usage::default());
    }
    ledger.today += usage;
    ledger.total += usage;
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(time: &str) -> Timestamp {
        format!("2027-01-{time}:00:00Z").parse().unwrap()
    }

    fn usage(tokens: u64) -> Usage {
        Usage { input_tokens: tokens, micro_usd: tokens * 1000, ..Usage::default() }
    }

    /// A run has used 100 tokens, its ticket 500, and the Project 1000 on 2 January. A thousand cost a dollar.
    fn refusal(budgets: &Value, own: &Value, unpriced: Option<&str>, now: &str) -> Option<Fault> {
        let project = json!({
            "metadata": {"name": "shop"},
            "spec": {
                "repositories": [], "agents": {}, "codeHost": {"type": "gitea", "secretRef": {"name": "git"}},
                "budget": budgets,
            },
            "status": {"usage": {"date": "2027-01-02", "today": usage(1000)}},
        });
        let ticket = json!({"metadata": {"name": "dark-mode"}, "spec": {"project": "shop", "budget": own}});
        let (project, ticket) = (serde_json::from_value(project).unwrap(), serde_json::from_value(ticket).unwrap());
        check(&project, &ticket, &Used { run: usage(100), ticket: usage(500) }, unpriced, at(now)).err()
    }

    #[test]
    fn the_lowest_budget_stops_the_run_and_is_named() {
        for (budgets, own, field) in [
            (json!({"run": {"tokens": 100}}), json!(null), "spec.budget.run.tokens of Project shop"),
            (json!({"ticket": {"usd": 0.5}}), json!({"usd": 9}), "spec.budget.ticket.usd of Project shop"),
            (json!({"ticket": {"usd": 9}}), json!({"tokens": 500}), "spec.budget.tokens of Ticket dark-mode"),
            (json!({"run": {"usd": 0}, "day": {"usd": 1}}), json!(null), "spec.budget.run.usd"),
        ] {
            let fault = refusal(&budgets, &own, None, "02T12").unwrap();
            assert_eq!((fault.kind, fault.until), (FaultKind::BudgetSpent, None));
            assert!(fault.message.contains(field), "{}", fault.message);
        }
        assert_eq!(refusal(&json!({"run": {"tokens": 101}}), &json!({"usd": 0.501}), None, "02T12"), None);
    }

    #[test]
    fn the_days_budget_comes_back_at_midnight() {
        let budgets = json!({"day": {"usd": 1}});
        assert_eq!(refusal(&budgets, &Value::Null, None, "02T23").unwrap().until, Some(at("03T00")));
        assert_eq!(refusal(&budgets, &Value::Null, None, "03T00"), None);
    }

    #[test]
    fn an_unpriced_model_is_refused_only_under_a_budget_in_money() {
        let under = |own| refusal(&json!({}), &own, Some("house-model"), "02T12").map(|fault| fault.kind);
        assert_eq!(under(json!({"usd": 9})), Some(FaultKind::Misconfigured));
        assert_eq!(under(json!({"tokens": 9000})), None);
    }

    #[test]
    fn a_new_day_starts_from_nothing_and_the_total_goes_on() {
        let mut ledger = Ledger::default();
        for time in ["02T23", "03T00", "02T23"] {
            enter(&mut ledger, &usage(10), at(time));
        }
        assert_eq!((ledger.today.tokens(), ledger.total.tokens()), (20, 30));
    }
}
