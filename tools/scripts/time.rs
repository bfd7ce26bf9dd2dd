//! Moments and durations as Kafka's tools take them: in ISO 8601.

use std::time::Duration;

use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, civil};
use ringroad::types::Timestamp;

/// UTC, unless the text states its offset.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = |_| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    // The parser would pass over a zone's name.
    let moment = text.parse().or_else(in_utc).ok().filter(|_| !text.contains('['));
    let moment: jiff::Timestamp = moment.ok_or(
        "expected a time such as 2025-01-31T14:30:00.000, in UTC or with an offset such as +01:00",
    )?;
    // Negative timestamps have other meanings to a broker.
    Ok(Timestamp(moment.as_millisecond().max(0)))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = text.parse().and_then(length).and_then(Duration::try_from);
    duration.map_err(|_| "expected a duration of the form PnDTnHnMnS, such as PT15M or P1DT12H")
}
