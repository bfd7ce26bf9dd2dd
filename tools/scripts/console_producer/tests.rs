use super::lines::{LineFormat, Lines};
use crate::scripts::properties::Properties;

#[test]
fn lines_are_the_same_wherever_the_input_is_cut() {
    let input = b"\xef\xbb\xbfa\r\n\r\nbb\rc\n\n\xff\r\nlast";
    let expected: [&[u8]; 7] = [b"a", b"", b"bb", b"c", b"", b"\xff", b"last"];
    for (ending, size) in
        [&b""[..], b"\n", b"\r", b"\r\n"].iter().flat_map(|e| (1..9).map(move |s| (e, s)))
    {
        let (mut lines, mut found) = (Lines::default(), Vec::new());
        for chunk in [input, *ending].concat().chunks(size).map(Some).chain([None]) {
            match chunk {
                Some(chunk) => lines.feed(chunk),
                None => lines.end(),
            }
            while let Some(line) = lines.next() {
                found.push(line.to_vec());
            }
        }
        assert_eq!(found, expected, "{ending:?} in chunks of {size}");
    }
}

fn parse(properties: &str, line: &str) -> String {
    let pairs: Vec<_> = properties.split(' ').map(str::to_owned).collect();
    let show = |field: Option<&[u8]>| field.map_or("~".into(), |it| it.escape_ascii().to_string());
    let format = LineFormat::new(Properties::load(None, "-p", &pairs).unwrap());
    match format.and_then(|format| format.parse(line.as_bytes())) {
        Err(error) => error.to_string(),
        Ok(record) => {
            let headers =
                record.headers.iter().map(|it| show(Some(it.0)) + "=" + &show(it.1) + " ");
            format!("{}{} {}", headers.collect::<String>(), show(record.key), show(record.value))
        }
    }
}

#[test]
fn a_line_is_cut_into_headers_key_and_value() {
    let both = "parse.key=true parse.headers=TRUE null.marker=NIL";
    for (properties, line, expected) in [
        ("parse.key=false", "a\tb", "~ a\\tb"),
        ("parse.key=true key.separator=::", "a::b::c", "a b::c"),
        ("parse.key=true", "\t", " "),
        (both, "h:1,i:NIL,j:a:b,\tk\tNIL", "h=1 i=~ j=a:b k ~"),
        (both, "NIL\tNIL\tv", "~ v"),
        (both, "h\tk\tv", "no header key separator in \"h\""),
        (both, "NIL:1\tk\tv", "a header's key cannot be the null marker"),
        ("parse.key=true", "v", "no key separator \"\\t\" in \"v\""),
        ("parse.key=true parse.headers=true ignore.error=true", "h\tv", "h=~ ~ v"),
        ("parse.headers=true headers.separator=[;|]", "a:1;b:2|c:3\tv", "a=1 b=2 c=3 ~ v"),
        (
            "headers.separator=|",
            "",
            "headers.separator is a regular expression: write \"|\" as \\|",
        ),
        ("null.marker=,", "", "null.marker and headers.separator may not be equal"),
        ("parse.key=yes", "", "-p: parse.key: \"yes\": not supported; use true or false"),
    ] {
        assert_eq!(parse(properties, line), expected, "{properties}");
    }
}
