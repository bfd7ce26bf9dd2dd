use ringroad::client::TopicPartition;
use ringroad::types::{Offset, Timestamp};

use super::plan_file::{Plan, parse, write};
use crate::scripts::time;

fn plan(groups: &[&str]) -> Plan {
    let at = |index| TopicPartition::new(&"orders".parse().unwrap(), index);
    let offsets = [(at(0), Offset(5)), (at(1), Offset(1200))];
    groups.iter().map(|group| (group.to_string(), offsets.clone().into())).collect()
}

#[test]
fn a_plan_is_read_as_people_and_spreadsheets_save_it() {
    for text in [
        "orders,0,5\norders,1,1200\n\n",
        "g,orders,0,5\r\n\r\n\"g\",\"orders\",\"1\",\"1200\"",
        "orders; 0; 5;\n;;;\norders; 1; 1200;\n",
        "Offset\tNote\tPartition\tTopic\n5\ta, b\t0\torders\n1200\t\t1\torders\n",
        "GROUP,TOPIC,PARTITION,NEW-OFFSET\ng,orders,0,5\ng,orders,1,1200\ng,orders,0,5\n",
    ] {
        assert_eq!(parse(text, Some("g")).unwrap(), plan(&["g"]), "{text:?}");
    }
}

#[test]
fn a_plan_that_could_be_misread_is_refused_with_its_line() {
    for (text, complaint) in [
        ("orders,0,5\n\norders,1,\"1,200\"\n", "line 3: the offset \"1,200\""),
        ("orders,0,5\norders,1,1,200\n", "line 2: it has 4 fields, and the rows before it 3"),
        ("orders;0;1.200\n", "line 1: the offset \"1.200\""),
        ("orders,0,1.2E+11\n", "line 1: the offset"),
        ("g,orders,,5\n", "line 1: expected topic,partition,offset"),
        ("orders,0,5\r\norders,0,6\r\n", "line 2: orders-0 is listed with two offsets"),
        ("\n\n", "it lists no offsets"),
    ] {
        let error = format!("{:#}", parse(text, Some("g")).unwrap_err());
        assert!(error.starts_with(complaint), "{error}");
    }
    assert!(format!("{:#}", parse("orders,0,5", None).unwrap_err()).contains("one --group"));
}

#[test]
fn any_group_name_comes_back_from_an_export_and_none_is_a_formula() {
    let plan = plan(&["plain", "a,b;c", "say \"hi\"", "two\nlines", "=1+1", "'=1+1", "'tis", "é"]);
    let text = write(&plan, None);
    assert_eq!(parse(&text, None).unwrap(), plan);
    assert!(text.lines().all(|line| !line.trim_start_matches('"').starts_with('=')), "{text}");
}

#[test]
fn times_are_utc_unless_they_state_an_offset() {
    for text in
        ["2024-02-29T12:00:00.500", "2024-02-29T12:00:00.500Z", "2024-02-29T13:00:00.500+01"]
    {
        assert_eq!(time::moment(text), Ok(Timestamp(1_709_208_000_500)), "{text}");
    }
    for text in ["01/02/2024", "2023-02-29T12:00:00.000", "2024-02-29T12:00[Europe/Paris]"] {
        assert!(time::moment(text).is_err(), "{text}");
    }
    assert_eq!(time::duration("P1DT2H3M4.5S").unwrap().as_millis(), 93_784_500);
    assert!(time::duration("P1M").is_err() && time::duration("-PT1S").is_err());
}
