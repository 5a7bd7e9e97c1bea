//! Numbers, read and spelt as Python does.

use super::Node;

/// The number that `word` spells, in its canonical form.
pub(super) fn read(word: &str) -> Option<Node<'_>> {
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (whole, rest) = unsigned.split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
    let bare_point = |after: &str| !after.starts_with(|c: char| c.is_ascii_digit());
    if whole.is_empty()
        || (whole.len() > 1 && whole.starts_with('0'))
        || rest.strip_prefix('.').is_some_and(bare_point)
    {
        return None;
    }
    Some(match (whole, rest) {
        ("0", "") => Node::Integer(whole),
        (_, "") => Node::Integer(word),
        _ => Node::Float(float(word.parse().ok()?).into()),
    })
}

/// As Python's `repr`.
fn float(value: f64) -> String {
    let sign = if value.is_sign_negative() { "-" } else { "" };
    if value.is_infinite() {
        return format!("{sign}Infinity");
    }
    let scientific = shortest(value.abs());
    let (mantissa, exponent) = scientific.split_once('e').expect("`{:e}` writes an exponent");
    let exponent: isize = exponent.parse().expect("the exponent is a small integer");
    let digits = mantissa.replace('.', "");
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(exponent.unsigned_abs() - 1)),
        0..16 => {
            let point = exponent.unsigned_abs() + 1;
            let padded = format!("{digits:0<width$}", width = point + 1);
            format!("{sign}{}.{}", &padded[..point], &padded[point..])
        }
        _ => format!("{sign}{mantissa}e{exponent:+03}"),
    }
}

/// The fewest digits that read back as `value`. Of two that are equally near, `{:e}` takes the
/// higher, while Python, like `{:.*e}`, takes the even one.
fn shortest(value: f64) -> String {
    let higher = format!("{value:e}");
    let decimals = higher.find('e').unwrap_or(0).saturating_sub("0.".len());
    let even = format!("{value:.decimals$e}");
    if even.parse() == Ok(value) { even } else { higher }
}
