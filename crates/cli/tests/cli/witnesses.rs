//! The command against witnesses that misbehave. `cargo xtask witness` has one that does not.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    thread,
};

use handseal::{SigningKey, WitnessKey};

use crate::support::*;

fn vkey(name: &str) -> String {
    WitnessKey::new(name, SigningKey::generate().unwrap().public()).unwrap().to_string()
}

/// A server that reads each request whole, and leaves the rest to `answer`. Returns its URL.
fn server(answer: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |stream: io::Result<TcpStream>| {
        let mut request = BufReader::new(stream?);
        let lines = request.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let length =
            lines.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last();
        request.read_exact(&mut vec![0; length.unwrap()])?;
        answer(request.into_inner())
    };
    thread::spawn(move || {
        for (stream, serve) in listener.incoming().zip(std::iter::repeat(serve)) {
            thread::spawn(move || serve(stream));
        }
    });
    url
}

fn fixed(head: String, body: &'static str) -> String {
    server(move |mut it| {
        write!(it, "HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    })
}

#[test]
fn no_answer_of_a_witness_stops_a_command_or_holds_up_a_message() {
    let (site, (followed, was_followed), (asked, was_asked)) =
        (Site::new(), mpsc::channel(), mpsc::channel());
    let elsewhere = server(move |_| followed.send(()).map_err(io::Error::other));
    let endless = server(|mut stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        io::copy(&mut io::repeat(b'x'), &mut stream).map(drop)
    });
    for (name, url, warning) in [
        ("endless", endless, "limit"),
        ("moved", fixed(format!("307 Moved\r\nlocation: {elsewhere}"), ""), "no redirect"),
        ("rude", fixed("500 No".into(), "\x1b[2J"), "500: \"\\u{1b}[2J\""),
        ("stranger", fixed("404 No".into(), ""), site.run("checkpoint --vkey").exits(0).out.trim()),
    ] {
        site.run(&format!("witnesses add {} {url}", vkey(name)))
            .exits(0)
            .warns(warning)
            .prints(warning);
    }
    assert!(was_followed.try_recv().is_err());
    site.run("doctor").exits(2).prints("witness.unenrolled").prints("witness.failing");

    let silent = server(move |mut stream| {
        asked.send(()).map_err(io::Error::other)?;
        stream.read(&mut [0]).map(drop)
    });
    thread::scope(|scope| {
        let adding =
            scope.spawn(|| site.run(&format!("witnesses add {} {silent}", vkey("silent"))));
        was_asked.recv().unwrap();
        site.pipe("check", &site.hello()).exits(0);
        adding.join().unwrap().exits(0).warns("did not answer in 4 s");
    });
    site.run("witnesses remove silent").exits(0);
    site.run("audit tail").exits(0).prints("added moved at http://").prints("removed silent");
    site.run("witnesses remove silent").exits(3).warns("does not name one witness");
    assert_eq!(
        site.run("witnesses list --json").exits(0).json()["witnesses"][3]["problem"]["code"],
        "unknown-log"
    );
    assert_eq!(site.run("checkpoint").exits(0).warns("witness rude failed").out.lines().count(), 5);
    site.run("owners rotate").exits(0).warns("enrolled the vkey handseal/");
}

#[test]
fn a_fork_is_an_alarm_in_the_log_in_doctor_and_in_the_metrics() {
    let (site, key) = (Site::new(), vkey("ahead"));
    let url = fixed("409 Conflict".into(), "1000\n");
    site.run(&format!("witnesses add {key} {url}")).exits(0).warns("as a fork");
    let (_server, gateway) = site.serve(ANY_PORT);
    until(|| metric(&gateway, "witness_forks 1") && site.read("serve.log").contains("as a fork"));
    assert_eq!(
        site.run("audit tail --outcome flagged --json").exits(0).json()["action"],
        "log.witness"
    );
    site.run("doctor").exits(2).prints("fail witness.fork");
    site.run("verify").exits(2).prints("witness_fork");
    site.run(&format!("verify --witness {key}")).exits(1).prints("ahead has cosigned none");
    site.run(&format!("verify --witness {key} --witness {key} --quorum 2"))
        .exits(3)
        .warns("quorum");
}
