//! The samples as rows of a Markdown table.

use crate::Sample;

pub const HEAD: &str =
    "| Repository | Measure | ticketpod | Job per stage | Job ÷ ticketpod |\n|---|---|--:|--:|--:|\n";

const MEASURES: [&str; 4] =
    ["Apply to first agent", "Hand-off after a push", "Hand-off with no new commit", "Apply to third agent"];

/// In seconds, in the order of [`MEASURES`].
fn measure(Sample { applied, agents }: &Sample) -> [f64; 4] {
    let [first, second, third] = &agents[..] else { panic!("{} agents reported, not three", agents.len()) };
    [(*applied, first.start), (first.end, second.start), (second.end, third.start), (*applied, third.start)]
        .map(|(from, to)| to.duration_since(from).as_secs_f64())
}

/// The median of one measure, and its cell.
fn summary(samples: &[Sample], index: usize) -> (f64, String) {
    let mut times: Vec<_> = samples.iter().map(|sample| measure(sample)[index]).collect();
    times.sort_by(f64::total_cmp);
    let median = times[times.len() / 2];
    (median, format!("{median:.3} ({:.3}–{:.3})", times[0], times[times.len() - 1]))
}

pub fn rows(size: &str, ours: &[Sample], baseline: &[Sample]) -> Vec<String> {
    let row = |(index, name)| {
        let (ours, baseline) = (summary(ours, index), summary(baseline, index));
        format!("| {size} | {name} | {} | {} | {:.1}× |\n", ours.1, baseline.1, baseline.0 / ours.0)
    };
    MEASURES.into_iter().enumerate().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Span;

    /// Agents that each work for one second, after waiting for `gap` seconds.
    fn sample(gap: u64) -> Sample {
        let span = |index: u64| {
            let start = (index * (gap + 1) + gap) * 1_000_000_000;
            Span::read(&format!("{start} {}", start + 1_000_000_000))
        };
        Sample { applied: jiff::Timestamp::UNIX_EPOCH, agents: (0..3).map(span).collect() }
    }

    #[test]
    fn a_hand_off_leaves_out_the_work_and_is_compared_by_its_median() {
        let rows = rows("small", &[9, 1, 2].map(sample), &[5, 5, 6].map(sample));
        assert_eq!(rows[1], "| small | Hand-off after a push | 2.000 (1.000–9.000) | 5.000 (5.000–6.000) | 2.5× |\n");
        assert!(rows[3].contains("| 8.000 (5.000–29.000) |"), "{}", rows[3]);
    }
}
