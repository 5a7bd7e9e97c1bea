//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path};

/// The password of the first line that matches. Fails if others can get at the file.
pub(crate) fn find(file: &Path, wanted: [&str; 4]) -> io::Result<Option<Vec<u8>>> {
    let metadata = fs::metadata(file)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("others can get at it, so chmod it to 600"));
    }
    Ok(fs::read(file)?.split(|byte| *byte == b'\n').find_map(|line| password(line, wanted)))
}

/// The password in this line, if it matches.
pub fn password(line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
    for value in wanted {
        if let Some(after) = rest.strip_prefix(b"*:") {
            rest = after;
        } else if take_field(&mut rest) != value.as_bytes() {
            return None;
        }
    }
    Some(take_field(&mut rest)).filter(|password| !password.is_empty())
}

/// Up to the next colon. A backslash makes the byte after it an ordinary one.
fn take_field(rest: &mut &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    while let Some(&byte) = rest.split_off_first().filter(|byte| **byte != b':') {
        let escaped = if byte == b'\\' { rest.split_off_first() } else { None };
        field.push(*escaped.unwrap_or(&byte));
    }
    field
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_by_value_or_by_star() {
        for (line, expected) in [
            (r"\:\:1:5432:db:me:a\:b\\c", Some(r"a:b\c")),
            ("*:*:*:*:secret:comment\r", Some("secret")),
            ("*:5433:*:*:secret", None),
            (r"\*:*:*:*:secret", None),
            ("#*:*:*:*:secret", None),
            ("*:*:db:me", None),
        ] {
            let found = password(line.as_bytes(), ["::1", "5432", "db", "me"]);
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{line}");
        }
    }
}
