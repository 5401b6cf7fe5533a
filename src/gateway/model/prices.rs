//! What tokens cost.

use std::collections::BTreeMap;

use super::meter::Tokens;
use crate::api::{Usage, settings::Price};

/// What multiplies the prices of a request whose prompt has more than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
struct LongPrompt {
    above: u64,
    input: f64,
    output: f64,
}

const FLAT: LongPrompt = LongPrompt { above: u64::MAX, input: 1.0, output: 1.0 };
const HAIKU_LONG: LongPrompt = LongPrompt { above: 100_000, input: 5.0, output: 5.0 };
const GEMINI_LONG: LongPrompt = LongPrompt { above: 200_000, input: 2.0, output: 1.5 };
const GPT_LONG: LongPrompt = LongPrompt { above: 272_000, input: 2.0, output: 1.5 };

/// List prices in US dollars for a million tokens: input, output, cache read, cache write. docs/budgets.md dates them.
const BUILT_IN: &[(&str, [f64; 4], LongPrompt)] = &[
    ("claude-fable-5", [10.0, 50.0, 1.0, 12.5], FLAT),
    ("claude-fable-5-1", [10.0, 50.0, 0.25, 12.5], FLAT),
    ("claude-fable-5-2", [8.0, 40.0, 0.2, 10.0], FLAT),
    ("claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25], FLAT),
    ("claude-haiku-5-5", [0.1, 0.5, 0.01, 0.125], HAIKU_LONG),
    ("claude-opus-4-1", [15.0, 75.0, 1.5, 18.75], FLAT),
    ("claude-opus-4-5", [5.0, 25.0, 0.5, 6.25], FLAT),
    ("claude-opus-4-6", [5.0, 25.0, 0.5, 6.25], FLAT),
    ("claude-opus-4-7", [5.0, 25.0, 0.5, 6.25], FLAT),
    ("claude-opus-4-8", [5.0, 25.0, 0.5, 6.25], FLAT),
    ("claude-opus-5", [5.0, 25.0, 0.5, 6.25], FLAT),
    ("claude-opus-5-5", [4.0, 20.0, 0.2, 5.0], FLAT),
    ("claude-opus-5-6", [4.0, 20.0, 0.2, 5.0], FLAT),
    ("claude-sonnet-4", [3.0, 15.0, 0.3, 3.75], FLAT),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75], FLAT),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75], FLAT),
    ("claude-sonnet-5", [2.0, 10.0, 0.2, 2.5], FLAT),
    ("claude-sonnet-5-5", [2.0, 10.0, 0.1, 2.5], FLAT),
    ("claude-sonnet-5-6", [2.0, 10.0, 0.1, 2.5], FLAT),
    ("gemini-2.5-flash", [0.3, 2.5, 0.03, 0.3], FLAT),
    ("gemini-2.5-flash-lite", [0.1, 0.4, 0.01, 0.1], FLAT),
    ("gemini-2.5-pro", [1.25, 10.0, 0.125, 1.25], GEMINI_LONG),
    ("gemini-3-flash-preview", [0.5, 3.0, 0.05, 0.5], FLAT),
    ("gemini-3.1-flash-lite", [0.25, 1.5, 0.025, 0.25], FLAT),
    ("gemini-3.1-pro-preview", [2.0, 12.0, 0.2, 2.0], GEMINI_LONG),
    ("gemini-3.1-pro-preview-customtools", [2.0, 12.0, 0.2, 2.0], GEMINI_LONG),
    ("gemini-3.5-flash", [1.5, 9.0, 0.15, 1.5], FLAT),
    ("gemini-3.5-flash-lite", [0.3, 2.5, 0.03, 0.3], FLAT),
    ("gemini-3.6-flash", [0.75, 3.75, 0.075, 0.75], FLAT),
    ("gemini-3.7-flash", [0.75, 3.75, 0.075, 0.75], FLAT),
    ("gemini-3.8-flash", [0.75, 3.75, 0.075, 0.75], FLAT),
    ("gpt-4.1", [2.0, 8.0, 0.5, 2.0], FLAT),
    ("gpt-4.1-mini", [0.4, 1.6, 0.1, 0.4], FLAT),
    ("gpt-4o", [2.5, 10.0, 1.25, 2.5], FLAT),
    ("gpt-4o-mini", [0.15, 0.6, 0.075, 0.15], FLAT),
    ("gpt-5", [1.25, 10.0, 0.125, 1.25], FLAT),
    ("gpt-5-codex", [1.25, 10.0, 0.125, 1.25], FLAT),
    ("gpt-5-mini", [0.25, 2.0, 0.025, 0.25], FLAT),
    ("gpt-5-nano", [0.05, 0.4, 0.005, 0.05], FLAT),
    ("gpt-5.1", [1.25, 10.0, 0.125, 1.25], FLAT),
    ("gpt-5.1-codex", [1.25, 10.0, 0.125, 1.25], FLAT),
    ("gpt-5.1-codex-max", [1.25, 10.0, 0.125, 1.25], FLAT),
    ("gpt-5.1-codex-mini", [0.25, 2.0, 0.025, 0.25], FLAT),
    ("gpt-5.2", [1.75, 14.0, 0.175, 1.75], FLAT),
    ("gpt-5.2-codex", [1.75, 14.0, 0.175, 1.75], FLAT),
    ("gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75], FLAT),
    ("gpt-5.4", [2.5, 15.0, 0.25, 2.5], GPT_LONG),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075, 0.75], FLAT),
    ("gpt-5.4-nano", [0.2, 1.25, 0.02, 0.2], FLAT),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0], GPT_LONG),
    ("gpt-5.6", [5.0, 30.0, 0.5, 6.25], GPT_LONG),
    ("gpt-5.6-luna", [0.2, 1.2, 0.02, 0.25], GPT_LONG),
    ("gpt-5.6-sol", [5.0, 30.0, 0.5, 6.25], GPT_LONG),
    ("gpt-5.6-terra", [2.0, 12.0, 0.2, 2.5], GPT_LONG),
    ("gpt-6-astra", [10.0, 50.0, 1.0, 12.5], GPT_LONG),
    ("gpt-6-luna", [0.1, 0.5, 0.01, 0.125], GPT_LONG),
    ("gpt-6-sol", [2.0, 10.0, 0.2, 2.5], GPT_LONG),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1, 2.5], GPT_LONG),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05, 1.25], GPT_LONG),
    ("gpt-6.2-astra", [8.0, 40.0, 0.4, 10.0], GPT_LONG),
    ("gpt-6.2-sol", [2.0, 10.0, 0.1, 2.5], GPT_LONG),
    ("gpt-6.3-astra", [8.0, 40.0, 0.4, 10.0], GPT_LONG),
    ("o3", [2.0, 8.0, 0.5, 2.0], FLAT),
    ("o4-mini", [1.1, 4.4, 0.275, 1.1], FLAT),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tariff {
    prices: [f64; 4],
    long: LongPrompt,
}

/// The tariff with the longest name that fits `model`. The installation's own wins a tie.
pub fn tariff(own: &BTreeMap<String, Price>, model: &str) -> Option<Tariff> {
    let model = model.to_ascii_lowercase();
    let built_in = BUILT_IN
        .iter()
        .filter(|(name, ..)| model.strip_prefix(name).is_some_and(is_snapshot))
        .map(|&(name, prices, long)| (name.len(), Tariff { prices, long }));
    let own = own
        .iter()
        .filter(|(name, _)| model.strip_prefix(&name.to_ascii_lowercase()).is_some_and(|rest| !is_later(name, rest)))
        .map(|(name, &Price { input, output, cache_read, cache_write })| {
            let prices = [input, output, cache_read.unwrap_or(input), cache_write.unwrap_or(input)];
            (name.len(), Tariff { prices, long: FLAT })
        });
    built_in.chain(own).max_by_key(|(length, _)| *length).map(|(_, tariff)| tariff)
}

/// Whether what follows a model's name leaves it the same model: nothing, a date, or `-latest`.
fn is_snapshot(rest: &str) -> bool {
    let is_date = |date: &str| {
        let digits = date.replace('-', "");
        digits.len() == 8 && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    matches!(rest, "" | "-latest") || rest.strip_prefix(['-', '@']).is_some_and(is_date)
}

/// Whether `rest` carries on the version number with which `name` ends, as `.1` does after `gpt-5`.
fn is_later(name: &str, rest: &str) -> bool {
    let digits = rest.strip_prefix(['.', '-']).unwrap_or(rest).bytes().take_while(u8::is_ascii_digit).count();
    name.ends_with(|last: char| last.is_ascii_digit()) && matches!(digits, 1 | 2)
}

pub fn usage(tokens: Tokens, tariff: Option<Tariff>) -> Usage {
    let mut usage = Usage {
        input_tokens: tokens.input,
        output_tokens: tokens.output,
        cache_read_tokens: tokens.cache_read,
        cache_write_tokens: tokens.cache_write,
        ..Usage::default()
    };
    match tariff {
        Some(tariff) => usage.micro_usd = tariff.micro_usd(tokens),
        None => usage.unpriced_tokens = usage.tokens(),
    }
    usage
}

impl Tariff {
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "token counts are far below 2^52, and the cast back saturates"
    )]
    fn micro_usd(self, tokens: Tokens) -> u64 {
        let [input, output, cache_read, cache_write] = self.prices;
        let factor = if tokens.prompt() > self.long.above { self.long } else { FLAT };
        let prompt = tokens.input as f64 * input
            + tokens.cache_read as f64 * cache_read
            + tokens.cache_write.saturating_sub(tokens.hour_cache_write) as f64 * cache_write
            + tokens.hour_cache_write as f64 * cache_write.max(input * 2.0);
        (prompt * factor.input + tokens.output as f64 * output * factor.output).ceil() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input_price(own: &[(&str, f64)], model: &str) -> Option<f64> {
        let price = |input| Price { input, output: 0.0, cache_read: None, cache_write: None };
        let own = own.iter().map(|&(name, input)| (name.into(), price(input))).collect();
        tariff(&own, model).map(|tariff| tariff.prices[0])
    }

    #[test]
    fn a_dated_snapshot_has_its_models_price() {
        assert_eq!(input_price(&[], "claude-sonnet-4-20250514"), Some(3.0));
        assert_eq!(input_price(&[], "GPT-5-mini-2025-08-07"), Some(0.25));
    }

    #[test]
    fn a_newer_model_or_another_size_never_gets_an_older_price() {
        for model in ["claude-sonnet-4-9", "claude-opus-5-9-20280101", "gpt-5.9", "gpt-5-pro", "gpt-50", "o3-pro"] {
            assert_eq!(input_price(&[], model), None, "{model}");
        }
        assert_eq!(input_price(&[("llama-4", 1.0)], "llama-4.1"), None);
    }

    #[test]
    fn the_longest_name_wins_and_the_installations_own_wins_a_tie() {
        let own = [("gpt-", 9.0), ("gpt-5", 7.0), ("llama-4", 1.0)];
        assert_eq!(input_price(&own, "gpt-5"), Some(7.0));
        assert_eq!(input_price(&own, "gpt-5-mini"), Some(0.25));
        assert_eq!(input_price(&own, "gpt-5.9"), Some(9.0));
        assert_eq!(input_price(&own, "llama-4-scout"), Some(1.0));
    }

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let tokens = Tokens { input: 1000, output: 100, cache_read: 10_000, cache_write: 3000, hour_cache_write: 1000 };
        let cost = usage(tokens, tariff(&BTreeMap::new(), "claude-opus-5")).micro_usd;
        assert_eq!(cost, 5000 + 2500 + 5000 + 12_500 + 10_000);
    }

    #[test]
    fn a_long_prompt_costs_more_where_the_vendor_says_so() {
        let tokens = Tokens { input: 400_000, output: 1000, ..Tokens::default() };
        assert_eq!(usage(tokens, tariff(&BTreeMap::new(), "gemini-2.5-pro")).micro_usd, 1_000_000 + 15_000);
    }

    #[test]
    fn an_unknown_model_is_unpriced_and_not_free() {
        assert_eq!(usage(Tokens { input: 100, output: 20, ..Tokens::default() }, None).unpriced_tokens, 120);
    }
}
