//! One MCP tool call at a time, to a server that answers at once, with and without the proxy.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Spread, compare},
    site::{PROSE, Site},
    table::Row,
};

const CALLS: usize = 2000;
/// Turns each call into a result that has the call's params.
const SERVER: [&str; 4] = ["sed", "-u", "-e", r#"s|"method":"tools/call","params"|"result"|"#];

pub(super) fn run() -> Result<Vec<Row>> {
    let direct = || calls(Command::new(SERVER[0]).args(&SERVER[1..]));
    let proxied = || {
        let site = Site::new()?;
        let mut proxy = site.command(&["mcp", "--agent", "researcher", "--server", "writer", "--"]);
        let times = calls(proxy.args(SERVER))?;
        let report = site.home.verify()?;
        ensure!(
            report.is_clean() && report.handoffs.handoffs_valid == CALLS as u64,
            "the log does not verify: {report:?}"
        );
        Ok(times)
    };
    let work = "An MCP tool call through the proxy, median";
    Ok(vec![Row::new(work, "The same server with no proxy", &compare(direct, proxied)?)])
}

fn calls(server: &mut Command) -> Result<Spread> {
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = server.stdin.take().zip(server.stdout.take()).context("no pipes")?;
    let (mut lines, text) = (BufReader::new(output).lines(), serde_json::to_string(PROSE)?);
    let times = Spread::of((0..CALLS).map(|id| {
        let params = format!(r#"{{"name":"search","arguments":{{"query":{text},"page":{id}}}}}"#);
        let call =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)
                + "\n";
        let start = Instant::now();
        input.write_all(call.as_bytes())?;
        let (response, time) = (lines.next().context("the server ended")??, start.elapsed());
        ensure!(response.contains(&params), "the response is {response}");
        Ok(time)
    }))?;
    drop(input);
    ensure!(server.wait()?.success(), "the server failed");
    Ok(times)
}
