//! Kubernetes quantities, such as `500m` and `1.5Gi`.

/// An amount in thousandths of its unit, so that CPUs and bytes are both exact.
pub type Milli = i128;

pub const ONE: Milli = 1000;

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
#[rustfmt::skip]
const DECIMAL: [(&str, i32); 10] =
    [("n", -9), ("u", -6), ("m", -3), ("", 0), ("k", 3), ("M", 6), ("G", 9), ("T", 12), ("P", 15), ("E", 18)];

/// Rounds up, as Kubernetes does. A negative quantity is of no use to a kubelet, and gives `None`.
pub fn parse(text: &str) -> Option<Milli> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut amount: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = 3 - i32::try_from(fraction.len()).ok()?;
    if let Some((_, power)) = BINARY.into_iter().zip(1..).find(|it| it.0 == suffix) {
        amount = amount.checked_mul(1024_u128.pow(power))?;
    } else if let Some((_, power)) = DECIMAL.into_iter().find(|(name, _)| *name == suffix) {
        exponent += power;
    } else {
        exponent = exponent.checked_add(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?;
    }
    let scale = 10_u128.checked_pow(exponent.unsigned_abs())?;
    let milli = if exponent < 0 {
        amount.div_ceil(scale)
    } else {
        amount.checked_mul(scale)?
    };
    // Kubernetes caps a quantity too, and sums of these cannot overflow.
    let cap = Milli::from(i64::MAX) * ONE;
    Some(Milli::try_from(milli).ok()?.min(cap))
}

/// Kubernetes' canonical form for bytes: the largest unit that divides them.
pub fn of_bytes(bytes: u64) -> String {
    for (suffix, shift) in [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)] {
        if bytes > 0 && bytes.is_multiple_of(1 << shift) {
            return format!("{}{suffix}", bytes >> shift);
        }
    }
    bytes.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_exactly() {
        for (text, milli) in [
            ("250m", 250),
            ("2", 2000),
            ("1.5Ki", 1_536_000),
            (".5", 500),
            ("1e3", 1_000_000),
            ("1n", 1),
            ("2k", 2_000_000),
        ] {
            assert_eq!(parse(text), Some(milli), "{text}");
        }
        for bad in ["", "1GB", "1 Gi", "-1", "1.2.3", "1e999", "Mi"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
