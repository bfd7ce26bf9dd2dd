//! A record as Kafka's default formatter prints it. Keys and values go out byte for byte, unless a
//! deserializer is named.

use std::fmt::{Debug, LowerExp};
use std::io::Write;

use anyhow::anyhow;
use ringroad::record::{BatchHeader, Record};
use ringroad::types::LeaderEpoch;

use crate::scripts::properties::{Properties, choose};

const DESERIALIZER_PACKAGE: &str = "org.apache.kafka.common.serialization.";
const DESERIALIZERS: [(&str, Deserializer); 9] = [
    ("StringDeserializer", Deserializer::Text),
    ("UUIDDeserializer", Deserializer::Text),
    ("ByteArrayDeserializer", Deserializer::Raw),
    ("ShortDeserializer", Deserializer::Short),
    ("IntegerDeserializer", Deserializer::Integer),
    ("LongDeserializer", Deserializer::Long),
    ("FloatDeserializer", Deserializer::Float),
    ("DoubleDeserializer", Deserializer::Double),
    ("BooleanDeserializer", Deserializer::Boolean),
];
/// In the order in which they are printed.
const COLUMNS: [(&str, Column); 8] = [
    ("print.timestamp", Column::Timestamp),
    ("print.partition", Column::Partition),
    ("print.offset", Column::Offset),
    ("print.delivery", Column::Delivery),
    ("print.epoch", Column::Epoch),
    ("print.headers", Column::Headers),
    ("print.key", Column::Key),
    ("print.value", Column::Value),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Column {
    Timestamp,
    Partition,
    Offset,
    Delivery,
    Epoch,
    Headers,
    Key,
    Value,
}

#[derive(Clone, Copy, Debug)]
enum Deserializer {
    Raw,
    Text,
    Short,
    Integer,
    Long,
    Float,
    Double,
    Boolean,
}

#[derive(Debug)]
pub struct Format {
    columns: Vec<Column>,
    column_separator: Vec<u8>,
    line_separator: Vec<u8>,
    headers_separator: Vec<u8>,
    null_literal: Vec<u8>,
    keys: Deserializer,
    values: Deserializer,
    headers: Deserializer,
}

impl Format {
    pub fn new(mut properties: Properties) -> anyhow::Result<Self> {
        let mut columns = Vec::new();
        for (key, column) in COLUMNS {
            columns.extend(
                properties.switch(key)?.unwrap_or(column == Column::Value).then_some(column),
            );
        }
        let mut deserializer = |key| {
            let named = |class: &str| {
                choose(class.trim_start_matches(DESERIALIZER_PACKAGE), &DESERIALIZERS)
            };
            anyhow::Ok(properties.parse(key, named)?.unwrap_or(Deserializer::Raw))
        };
        let format = Self {
            columns,
            keys: deserializer("key.deserializer")?,
            values: deserializer("value.deserializer")?,
            headers: deserializer("headers.deserializer")?,
            column_separator: properties.bytes("key.separator").unwrap_or("\t".into()),
            line_separator: properties.bytes("line.separator").unwrap_or("\n".into()),
            headers_separator: properties.bytes("headers.separator").unwrap_or(",".into()),
            null_literal: properties.bytes("null.literal").unwrap_or("null".into()),
        };
        properties.finish().map(|()| format)
    }

    pub fn silenced(self) -> Self {
        Self { columns: Vec::new(), ..self }
    }

    /// After an error, `out` may end in part of a line.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        partition: i32,
        batch: &BatchHeader,
        record: &Record<'_>,
    ) -> anyhow::Result<()> {
        for (place, column) in self.columns.iter().enumerate() {
            match column {
                Column::Timestamp => {
                    write!(out, "{:?}:{}", batch.timestamp_type(), record.timestamp)?
                }
                Column::Partition => write!(out, "Partition:{partition}")?,
                Column::Offset => write!(out, "Offset:{}", record.offset)?,
                // Only share groups count deliveries.
                Column::Delivery => write!(out, "Delivery:NOT_PRESENT")?,
                Column::Epoch if batch.leader_epoch == LeaderEpoch::NONE => {
                    write!(out, "Epoch:NOT_PRESENT")?
                }
                Column::Epoch => write!(out, "Epoch:{}", batch.leader_epoch)?,
                Column::Headers => self.write_headers(out, record)?,
                Column::Key => self.write_field(out, self.keys, record.key)?,
                Column::Value => self.write_field(out, self.values, record.value)?,
            }
            let is_last = place + 1 == self.columns.len();
            out.extend(if is_last { &self.line_separator } else { &self.column_separator });
        }
        Ok(())
    }

    fn write_headers(&self, out: &mut Vec<u8>, record: &Record<'_>) -> anyhow::Result<()> {
        if record.headers().next().is_none() {
            out.extend(b"NO_HEADERS");
        }
        for (place, (name, value)) in record.headers().enumerate() {
            if place > 0 {
                out.extend(&self.headers_separator);
            }
            write!(out, "{}:", String::from_utf8_lossy(name))?;
            self.write_field(out, self.headers, value)?;
        }
        Ok(())
    }

    fn write_field(
        &self,
        out: &mut Vec<u8>,
        how: Deserializer,
        field: Option<&[u8]>,
    ) -> anyhow::Result<()> {
        let Some(bytes) = field else { return Ok(out.write_all(&self.null_literal)?) };
        match how {
            Deserializer::Raw => out.extend(bytes),
            Deserializer::Text => out.extend(String::from_utf8_lossy(bytes).as_bytes()),
            Deserializer::Short => write!(out, "{}", i16::from_be_bytes(exactly(bytes)?))?,
            Deserializer::Integer => write!(out, "{}", i32::from_be_bytes(exactly(bytes)?))?,
            Deserializer::Long => write!(out, "{}", i64::from_be_bytes(exactly(bytes)?))?,
            Deserializer::Float => out.extend(as_java(f32::from_be_bytes(exactly(bytes)?)).bytes()),
            Deserializer::Double => {
                out.extend(as_java(f64::from_be_bytes(exactly(bytes)?)).bytes())
            }
            Deserializer::Boolean => match exactly(bytes)? {
                [byte @ (0 | 1)] => write!(out, "{}", byte == 1)?,
                [byte] => return Err(anyhow!("a boolean is 0 or 1, not {byte}")),
            },
        }
        Ok(())
    }
}

fn exactly<const N: usize>(bytes: &[u8]) -> anyhow::Result<[u8; N]> {
    bytes.try_into().map_err(|_| anyhow!("the deserializer needs {N} bytes, not {}", bytes.len()))
}

/// Java writes a number below 0.001, or from ten million, with an exponent.
fn as_java(number: impl Copy + Debug + LowerExp + Into<f64>) -> String {
    let size = number.into().abs();
    if size == 0.0 || !size.is_finite() || (1e-3..1e7).contains(&size) {
        return format!("{number:?}").replace("inf", "Infinity");
    }
    let text = format!("{number:e}");
    text.replace('e', if text.contains('.') { "E" } else { ".0E" })
}
