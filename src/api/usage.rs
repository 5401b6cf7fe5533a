//! What models were used, what that cost, and how much may be used.

use std::{iter::Sum, ops::AddAssign};

use macro_rules_attribute::apply;

/// Model use, as counted from the model's own responses.
#[apply(part!)]
#[derive(Default)]
pub struct Usage {
    /// Input tokens that were neither read from nor written to a cache.
    pub input_tokens: u64,
    /// Output tokens, reasoning included.
    pub output_tokens: u64,
    /// Input tokens read from the provider's cache.
    pub cache_read_tokens: u64,
    /// Input tokens written to the provider's cache.
    pub cache_write_tokens: u64,
    /// How many of the tokens came from models with no known price. They are missing from microUSD.
    pub unpriced_tokens: u64,
    /// The cost of the priced tokens, in millionths of a US dollar.
    #[serde(rename = "microUSD")]
    pub micro_usd: u64,
    /// The cost for people to read.
    pub cost: Option<String>,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens]
            .into_iter()
            .fold(0, u64::saturating_add)
    }

    fn describe_cost(&self) -> Option<String> {
        let cents = self.micro_usd.div_ceil(10_000);
        let dollars = format!("${}.{:02}", cents / 100, cents % 100);
        match (self.tokens(), self.unpriced_tokens, self.micro_usd) {
            (0, ..) => None,
            (_, 0, _) => Some(dollars),
            (_, _, 0) => Some("unknown".into()),
            _ => Some(format!("{dollars}+unknown")),
        }
    }
}

impl AddAssign<&Self> for Usage {
    fn add_assign(&mut self, more: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        self.unpriced_tokens = self.unpriced_tokens.saturating_add(more.unpriced_tokens);
        self.micro_usd = self.micro_usd.saturating_add(more.micro_usd);
        self.cost = self.describe_cost();
    }
}

impl<'a> Sum<&'a Self> for Usage {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total += part;
            total
        })
    }
}

/// A cap on model use. Whichever limit is reached first stops the agent.
#[apply(part!)]
#[derive(Default)]
pub struct Budget {
    /// Tokens of every kind, cached ones included.
    #[schemars(range(min = 1))]
    pub tokens: Option<u64>,
    /// US dollars. A model with no known price is refused under such a budget.
    #[schemars(range(min = 0))]
    pub usd: Option<f64>,
}

/// Caps on model use.
#[apply(part!)]
#[derive(Default)]
pub struct Budgets {
    /// For one AgentRun.
    pub run: Option<Budget>,
    /// For one Ticket, over all its runs.
    pub ticket: Option<Budget>,
    /// For the whole Project in one day (UTC).
    pub day: Option<Budget>,
}

/// A Project's model use. It outlives the Tickets.
#[apply(part!)]
#[derive(Default)]
pub struct Ledger {
    /// The UTC date that `today` counts.
    pub date: Option<jiff::civil::Date>,
    /// Use on that date.
    #[serde(default)]
    pub today: Usage,
    /// Use since the Project was created.
    #[serde(default)]
    pub total: Usage,
}
