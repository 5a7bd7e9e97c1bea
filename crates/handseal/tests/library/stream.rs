//! How a stream is cut into requests.

use std::io::{self, Read};

use handseal::{Caller, StreamError};
use serde_json::Value;

use crate::support::*;

/// Gives at most this many bytes to each read.
struct Trickle<'a>(&'a [u8], u64);

impl Read for Trickle<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1).read(bytes)
    }
}

const READ_SIZES: [u64; 3] = [1, 100, u64::MAX];

fn pretty(json: &str) -> String {
    format!("{:#}", json.parse::<Value>().unwrap())
}

#[test]
fn any_layout_reads_like_one_request_on_a_line() {
    let layouts: [fn(&str, &str) -> String; 6] = [
        |a, b| format!("{a}\n{b}\n"),
        |a, b| format!("{a}{b}"),
        |a, b| format!("\n \n{a}\n\n\t\n{b}\n\n"),
        |a, b| format!("\u{feff}{a}\r\n\u{feff}{b}\r\n"),
        |a, b| format!("{}\n{}", pretty(a), pretty(b)),
        |a, b| format!("\u{feff}{}\n\n{b}\n", pretty(a)).replace('\n', "\r\n"),
    ];
    let (_site, home) = Site::new();
    let (checker, texts) = (home.checker().unwrap(), ["é}\"{\r\n\u{feff}🚀", "second"]);
    for (layout, size) in layouts.iter().flat_map(|layout| READ_SIZES.map(|size| (layout, size))) {
        let [a, b] =
            texts.map(|text| home.agent("main").unwrap().sign("main", text).unwrap().to_json());
        let (verdicts, end) = stream(&checker, Trickle(layout(&a, &b).as_bytes(), size));
        end.unwrap();
        verdicts.iter().for_each(assert_delivered);
        assert!(verdicts.iter().map(|verdict| verdict.delivery().unwrap().message()).eq(texts));
    }
}

#[test]
fn a_bad_request_gets_its_verdict_in_turn_and_the_stream_goes_on() {
    let (_site, home) = Site::new();
    let huge =
        format!("{{\"method\":\"{}\"}}", "x".repeat(home.config().settings.max_request_bytes()));
    let good = hello(&home).to_json();
    let input = format!("{{}}\n{huge}\n{good}\n[1]\n7\n{good}\n");
    let (verdicts, end) = stream(&home.checker().unwrap(), input.as_bytes());
    end.unwrap();
    let codes: Vec<_> = verdicts.iter().map(|verdict| codes(verdict).concat()).collect();
    assert_eq!(codes, ["malformed", "too-large", "", "malformed", "malformed", "replay"]);
}

#[test]
fn a_value_of_any_kind_takes_no_byte_of_the_request_that_touches_it() {
    let (_site, home) = Site::new();
    for value in ["7", "-1.5e3", "null", "\"7\"", "[7]"] {
        for size in READ_SIZES {
            let input = format!("{value}{}{value}", hello(&home).to_json());
            let (verdicts, end) = stream(&home.checker().unwrap(), Trickle(input.as_bytes(), size));
            end.unwrap();
            let codes: Vec<_> = verdicts.iter().map(|verdict| codes(verdict).concat()).collect();
            assert_eq!(codes, ["malformed", "", "malformed"], "{value}");
        }
    }
}

#[test]
fn text_that_is_not_json_ends_the_stream_and_its_line_is_named() {
    let (_site, home) = Site::new();
    for (bad, size) in
        ["oops\n{}", "{\"method\":\n"].iter().flat_map(|bad| READ_SIZES.map(|size| (bad, size)))
    {
        let before = format!("\r\n{}\r\n\n", pretty(&hello(&home).to_json()));
        let (verdicts, end) =
            stream(&home.checker().unwrap(), Trickle(format!("{before}{bad}").as_bytes(), size));
        assert_eq!(verdicts.len(), 1);
        assert_delivered(&verdicts[0]);
        assert!(
            matches!(end, Err(StreamError::NotJson { line, .. }) if line == before.lines().count() + 1),
            "{end:?}"
        );
    }
}

#[test]
fn a_verdict_is_in_the_log_before_it_is_given() {
    let (_site, home) = Site::new();
    let input = hello(&home).to_json();
    let end = home.checker().unwrap().check_stream(Caller::Agent, input.as_bytes(), |_| {
        assert_eq!(decisions(home.store()).len(), 1);
        Err(io::ErrorKind::BrokenPipe.into())
    });
    assert!(matches!(end, Err(StreamError::Output(_))));
}

#[test]
fn a_failed_answer_stops_the_stream_and_the_log_names_its_batch() {
    let (_site, home) = Site::new();
    let input: String = (0..1500).map(|_| hello(&home).to_json()).collect();
    let mut sizes = Vec::new();
    let end = home.checker().unwrap().check_stream(Caller::Agent, input.as_bytes(), |batch| {
        sizes.push(batch.len());
        if sizes.len() == 1 { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    });
    assert!(matches!(end, Err(StreamError::Output(_))));
    let (decided, last) = (decisions(home.store()), records(home.store()).pop().unwrap());
    assert!(sizes.iter().all(|size| *size <= 512) && decided.len() == sizes[0] + sizes[1]);
    let run = [&decided[sizes[0]]["seq"], &decided[decided.len() - 1]["seq"]];
    assert_eq!(last["detail"]["records"], serde_json::json!([run]));
    assert_verifies(&home);
}
