//! Finding a command in a comment.

use pulldown_cmark::{Event, Parser, Tag};

use crate::api::Action;

pub const PREFIX: &str = "/ticketpod";

/// The command on the first line that starts with one, and its text: what follows it, or else what comes before. The
/// error is a word that is no command. Quoting a command, or showing it as code, gives none.
pub fn parse_command(comment: &str) -> Option<Result<(Action, &str), &str>> {
    fn first_word(text: &str) -> (&str, &str) {
        text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
    }
    let comment = comment.trim_start_matches('\u{feff}').trim();
    let shown = Parser::new(comment)
        .into_offset_iter()
        .filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let code: Vec<_> = shown.map(|(_, range)| range).collect();
    let starts = std::iter::once(0).chain(comment.match_indices('\n').map(|(end, _)| end + 1));
    let (start, rest) = starts.map(|start| comment.len() - comment[start..].trim_start().len()).find_map(|start| {
        let (prefix, rest) = first_word(&comment[start..]);
        (prefix.eq_ignore_ascii_case(PREFIX) && !code.iter().any(|range| range.contains(&start)))
            .then_some((start, rest))
    })?;
    let (word, after) = first_word(rest);
    let text = if after.is_empty() { comment[..start].trim() } else { after };
    Some(word.trim_end_matches([':', '.', ',', '!']).parse().map(|action| (action, text)).map_err(|_| word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_command_may_follow_the_words_that_explain_it() {
        assert_eq!(parse_command("Too big.\r\n\r\n/ticketpod reject"), Some(Ok((Action::Reject, "Too big."))));
        assert_eq!(parse_command("> Stopped.\n/ticketpod retry").map(|found| found.unwrap().0), Some(Action::Retry));
    }

    #[test]
    fn a_command_that_is_quoted_shown_or_mentioned_is_none() {
        for text in [
            "> /ticketpod cancel",
            "Like so:\n```\n/ticketpod cancel\n```",
            "`/ticketpod cancel`",
            "Try /ticketpod cancel",
            "So:\n\n    /ticketpod cancel",
        ] {
            assert_eq!(parse_command(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::api::seeded())]

        #[test]
        fn a_command_is_read_however_it_is_typed(lead in "\u{feff}?[ \r\n]{0,5}", gap in "[ \t\r\n]{1,3}", text in r"[a-z]\PC{0,20}[a-z]") {
            let comment = format!("{lead}/TicketPod{gap}Redirect:{gap}{text}\r\n");
            prop_assert_eq!(parse_command(&comment), Some(Ok((Action::Redirect, text.as_str()))));
        }
    }
}
