//! Splits a database URL into libpq's parameters.
//!
//! The driver's own parser lacks many of them, and gives others another meaning. No error repeats
//! any value, since a slip in the URL can put the password in any part.

use handseal_store::StoreError;
use percent_encoding::percent_decode_str;

/// Names and decoded values, in the order in which they were written. A value may be empty.
pub(crate) type Pairs = Vec<(String, Vec<u8>)>;

/// Reads `postgres://[user[:password]@][host[:port][,...]][/dbname][?name=value[&...]]`.
pub(crate) fn parse(url: &str, is_known: impl Fn(&str) -> bool) -> Result<Pairs, StoreError> {
    let (_, rest) = url
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| ["postgres", "postgresql"].contains(scheme))
        .ok_or_else(invalid)?;
    let (base, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (credentials, place) = base.split_once('@').unwrap_or(("", base));
    if place.contains('@') {
        return Err(invalid());
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (authority, dbname) = place.split_once('/').unwrap_or((place, ""));

    let pair = |name: &str, value: &str| (name.to_owned(), percent_decode_str(value).collect());
    let mut pairs = vec![pair("user", user), pair("password", password), pair("dbname", dbname)];
    if !authority.is_empty() {
        let split: Option<(Vec<_>, Vec<_>)> = authority.split(',').map(host_and_port).collect();
        let (hosts, ports) = split.ok_or_else(invalid)?;
        pairs.extend([pair("host", &hosts.join(",")), pair("port", &ports.join(","))]);
    }
    for part in query.split('&').filter(|part| !part.is_empty()) {
        let (name, value) = part.split_once('=').ok_or_else(invalid)?;
        let name = percent_decode_str(name).decode_utf8_lossy();
        if !is_known(&name) {
            // It may be the rest of a password that has a bare `?` or `&` in it.
            let may_be_secret = query.contains('@')
                || query.split('&').take_while(|it| *it != part).any(|it| it.contains("password="))
                || !name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
            return Err(if may_be_secret {
                invalid()
            } else {
                StoreError::permanent(format!("the database URL has an unknown parameter, {name}"))
            });
        }
        pairs.push(pair(&name, value));
    }
    Ok(pairs)
}

fn host_and_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => text.split_once(':').unwrap_or((text, "")),
    };
    (port.is_empty() || port.parse::<u16>().is_ok()).then_some((host, port))
}

fn invalid() -> StoreError {
    StoreError::permanent(
        "the database URL is not valid: write postgres://user:password@host:port/name?parameter=value, with libpq's parameters, and special characters percent-encoded",
    )
}
