//! What a model API's refusal means. It is read from the status, headers and structured fields, never from prose.

use http::{HeaderMap, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// A reset that is further off is asked about again after this long.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, PartialEq)]
pub enum Failure {
    KeyRefused,
    /// With the time of the reset, if the API gave one.
    Limited(Option<Timestamp>),
    Unavailable,
    Redirected,
    /// Something about this request, which the CLI may mend: a prompt that is too long, say.
    Request,
}

pub fn classify(status: StatusCode, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Failure {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let details = body.get(0).unwrap_or(&body)["error"]["details"].as_array().map_or(&[][..], Vec::as_slice);
    match status.as_u16() {
        401 | 403 => Failure::KeyRefused,
        400 if details.iter().any(|detail| detail["reason"] == "API_KEY_INVALID") => Failure::KeyRefused,
        402 | 429 => {
            let delay = || details.iter().find_map(|detail| moment(detail["retryDelay"].as_str()?, now));
            Failure::Limited(reset(headers, now).or_else(delay).map(|until| until.min(now + LONGEST_PAUSE)))
        }
        300..400 => Failure::Redirected,
        400..500 => Failure::Request,
        _ => Failure::Unavailable,
    }
}

fn reset(headers: &HeaderMap, now: Timestamp) -> Option<Timestamp> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    if let Some(until) = text("retry-after").and_then(|value| moment(value, now)) {
        return Some(until);
    }
    // Each limit has its own reset. Those with nothing left are the ones to wait for.
    let (spent, others): (Vec<_>, Vec<_>) = headers
        .keys()
        .map(http::HeaderName::as_str)
        .filter(|name| name.contains("ratelimit") && name.contains("reset"))
        .filter_map(|name| Some((name, moment(text(name)?, now).filter(|until| *until > now)?)))
        .partition(|(name, _)| text(&name.replace("reset", "remaining")) == Some("0"));
    spent.iter().map(|(_, until)| *until).max().or_else(|| others.iter().map(|(_, until)| *until).min())
}

/// A time as the APIs write it: seconds from now, Unix seconds or milliseconds, `6m30s`, RFC 3339 or an HTTP date.
fn moment(text: &str, now: Timestamp) -> Option<Timestamp> {
    let after = |wait: SignedDuration| now.checked_add(wait).ok();
    match text.parse::<i64>() {
        Ok(milliseconds @ 1_000_000_000_000..) => Timestamp::from_millisecond(milliseconds).ok(),
        Ok(seconds @ 1_000_000_000..) => Timestamp::from_second(seconds).ok(),
        _ => (text.parse().ok())
            .or_else(|| after(text.parse().or_else(|_| format!("{text}s").parse()).ok()?))
            .or_else(|| httpdate::parse_http_date(text).ok()?.try_into().ok()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn now() -> Timestamp {
        "2027-01-02T12:00:00Z".parse().unwrap()
    }

    fn meaning(status: u16, headers: &[(&str, &str)], body: &str) -> Failure {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        classify(StatusCode::from_u16(status).unwrap(), &headers, body.as_bytes(), now())
    }

    #[test]
    fn prose_decides_nothing() {
        assert_eq!(meaning(400, &[], r#"{"error":{"message":"rate limit, API_KEY_INVALID"}}"#), Failure::Request);
        assert_eq!(meaning(400, &[], r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#), Failure::KeyRefused);
        assert_eq!(meaning(529, &[], "invalid key"), Failure::Unavailable);
        assert_eq!(meaning(402, &[], "try again in 5s"), Failure::Limited(None));
    }

    #[test]
    fn a_reset_is_read_in_each_vendors_form() {
        let in_90s = Failure::Limited(Some(now() + SignedDuration::from_secs(90)));
        let unix = (now().as_second() + 90).to_string();
        for headers in [
            &[("retry-after", "90"), ("x-ratelimit-reset-tokens", "1s")][..],
            &[("retry-after", "Sat, 02 Jan 2027 12:01:30 GMT")],
            &[("anthropic-ratelimit-tokens-reset", "2027-01-02T12:01:30Z")],
            &[("anthropic-ratelimit-unified-reset", &unix)],
            &[("x-ratelimit-reset", &format!("{unix}000"))],
            &[
                ("x-ratelimit-reset-requests", "20ms"),
                ("x-ratelimit-reset-tokens", "1m30s"),
                ("x-ratelimit-remaining-tokens", "0"),
            ],
        ] {
            assert_eq!(meaning(429, headers, ""), in_90s, "{headers:?}");
        }
        assert_eq!(meaning(429, &[], r#"[{"error":{"details":[{"retryDelay":"90s"}]}}]"#), in_90s);
    }

    proptest! {
        #![proptest_config(crate::api::seeded())]

        #[test]
        fn no_header_pauses_a_key_for_more_than_a_day(value in "-?[0-9]{0,20}(\\.5)?[hms]?") {
            let failure = meaning(429, &[("retry-after", &value)], "");
            prop_assert!(matches!(failure, Failure::Limited(until) if until <= Some(now() + LONGEST_PAUSE)));
        }
    }
}
