//! A typed time is local, unless it has an offset. The zones are given as rules, which need no files.

use crate::support::*;

const TOKYO: &str = "JST-9";
const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

fn in_zone(site: &Site, zone: &str, args: &str, time: &str) -> Ran {
    let mut command = site.command(args);
    command.env("TZ", zone).arg(time);
    run(command, "task")
}

#[test]
fn a_time_with_no_offset_is_local() {
    let site = Site::new();
    let request = "handoff request --from researcher --to writer --id job --deadline";
    in_zone(&site, TOKYO, request, "2100-01-01 09:00").exits(0);
    site.run("handoff show job").exits(0).prints("deadline  2100-01-01T00:00:00.000Z");

    // Read as UTC, that time in Tokyo would be hours after the record.
    let logged = site.run("audit tail -n 1 --json").exits(0).json()["time"].clone();
    let logged: handseal::Timestamp = logged.as_str().unwrap().parse().unwrap();
    let in_tokyo = logged.after(std::time::Duration::from_secs(9 * 3600)).to_string();
    in_zone(&site, TOKYO, "audit tail --since", in_tokyo.trim_end_matches('Z'))
        .exits(0)
        .prints("handoff.request");

    for (typed, understood) in [
        ("2026-01-01 09:00", "2026-01-01T00:00:00.000Z, which is 2026-01-01 09:00:00 +09:00"),
        ("2026-01-01", "2025-12-31T15:00:00.000Z"),
        ("2026-01-01T09:00Z", "2026-01-01T09:00:00.000Z"),
    ] {
        in_zone(&site, TOKYO, "keys revoke writer --since", typed).exits(0).prints(understood);
    }
    site.run("keys list").exits(0).prints("revoked since 2025-12-31T15:00:00.000Z");
}

#[test]
fn a_local_time_that_names_no_single_moment_is_an_error_until_it_has_an_offset() {
    let site = Site::new();
    let revoke = |zone, time: &str| in_zone(&site, zone, "keys revoke writer --since", time);
    revoke("Nowhere/Land", "2026-01-01 09:00").exits(3).warns("Nowhere/Land");
    revoke("Nowhere/Land", "2026-01-01 09:00Z").exits(0);
    revoke(TOKYO, "2026-01-01T09:00[Nowhere/Land]").exits(3).warns("is not a time");
    for (typed, cause) in
        [("2025-11-02 01:30", "ambiguous"), ("2025-03-09 02:30", "does not exist")]
    {
        let refused = revoke(NEW_YORK, typed).exits(3).warns(cause).err;
        let advised = refused.split_once("as in ").unwrap().1.split(' ').next().unwrap();
        revoke(NEW_YORK, advised).exits(0);
    }
}
