//! Values as people type them: `10G`, `1.5s`, `64MiB`, `0xFF`, `1%`, in any letter case.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use rawlane::{Endpoint, Endpoints, Fill, Rate};

pub type Parsed<T> = Result<T, String>;

const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);
const PREFIXES: [&str; 5] = ["", "k", "m", "g", "t"];

/// A number without a sign.
#[derive(Clone, Copy)]
enum Number {
    Whole(u64),
    Real(f64),
}

impl Number {
    fn real(self) -> f64 {
        match self {
            Self::Whole(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    /// The product, unless it has a fraction or is too large.
    fn times(self, factor: u64) -> Option<u64> {
        match self {
            Self::Whole(number) => number.checked_mul(factor),
            Self::Real(number) => {
                let product = number * factor as f64;
                // 1.1k is 1,100, though not in binary floating point.
                let is_whole = (product - product.round()).abs() <= product * 1e-15;
                (is_whole && product < u64::MAX as f64).then_some(product.round() as u64)
            }
        }
    }
}

/// Splits a value into its number and its unit in lower case.
fn split(text: &str) -> Option<(Number, String)> {
    let text = text.trim().to_lowercase().replace('_', "");
    if let Some(digits) = text.strip_prefix("0x") {
        return Some((
            Number::Whole(u64::from_str_radix(digits, 16).ok()?),
            String::new(),
        ));
    }
    let (digits, unit) = text.split_at(text.rfind(|c: char| c.is_ascii_digit())? + 1);
    let number = match digits.parse() {
        Ok(whole) => Number::Whole(whole),
        Err(_) => Number::Real(
            digits
                .parse()
                .ok()
                .filter(|n: &f64| n.is_finite() && *n >= 0.0)?,
        ),
    };
    Some((number, unit.trim().into()))
}

/// `base` to the power that a prefix such as `k` stands for.
fn scale(prefix: &str, base: u64) -> Option<u64> {
    let power = PREFIXES.iter().position(|known| *known == prefix)?;
    Some(base.pow(power as u32))
}

fn narrow<T: TryFrom<u64>>(number: u64) -> Parsed<T> {
    number.try_into().map_err(|_| "it is too large".into())
}

pub fn count<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    let number = split(text).and_then(|(number, unit)| number.times(scale(&unit, 1000)?));
    narrow(number.ok_or("write a whole number, as in 2048, 150k or 0x800")?)
}

pub fn positive_count<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    match count(text)? {
        0 => Err("it must be at least 1".into()),
        number => narrow(number),
    }
}

/// A count that may end in `Hz`.
pub fn hertz(text: &str) -> Parsed<u64> {
    count(text.to_lowercase().trim_end_matches("hz"))
}

/// Bytes. As for `dd`, `K` and `KiB` are 1,024 and `kB` is 1,000.
pub fn size<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    let bytes = split(text).and_then(|(number, unit)| {
        let factor = match unit.strip_suffix("ib").or(unit.strip_suffix('i')) {
            Some("") => None,
            Some(prefix) => scale(prefix, 1024),
            None => unit
                .strip_suffix('b')
                .map_or(scale(&unit, 1024), |prefix| scale(prefix, 1000)),
        }?;
        // 0.1GiB is a fair thing to ask for, and half a byte is not.
        let rounded = Number::Real((number.real() * factor as f64).round());
        number
            .times(factor)
            .or(rounded.times(1).filter(|_| factor > 1))
    });
    narrow(bytes.ok_or("write a number of bytes, as in 8192, 8K, 64MiB or 1.5GB")?)
}

pub fn positive_size<T: TryFrom<u64>>(text: &str) -> Parsed<T> {
    match size(text)? {
        0 => Err("it must be at least 1 byte".into()),
        bytes => narrow(bytes),
    }
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let seconds = split(text).and_then(|(number, unit)| {
        let seconds_each = match unit.as_str() {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        Some(number.real() * seconds_each)
    });
    Duration::try_from_secs_f64(seconds.ok_or("write a time, as in 500ms, 1.5s, 10min or 2h")?)
        .ok()
        .filter(|duration| !duration.is_zero() && *duration <= MAX_DURATION)
        .ok_or_else(|| "it must be above zero and at most 3650d".into())
}

/// A moment: in RFC 3339, as a local date and time, in seconds since 1970, or as `+5s` from now.
pub fn time(text: &str) -> Parsed<SystemTime> {
    const FORMS: &str = "write a time, as in 2030-01-31T12:00:00Z, 2030-01-31T13:00 (local), +5s \
                         or 1896091200.5 (seconds since 1970)";
    let text = text.trim();
    if let Some(ahead) = text.strip_prefix('+') {
        return Ok(SystemTime::now() + duration(ahead)?);
    }
    let since_1970 = || {
        let digits = text.trim_start_matches('@');
        digits.parse::<f64>().ok()?;
        let seconds: SignedDuration = format!("{digits}s").parse().ok()?;
        Timestamp::from_duration(seconds).ok()
    };
    let local = || {
        let time: civil::DateTime = text.parse().ok()?;
        TimeZone::system().to_timestamp(time).ok()
    };
    let time = since_1970().or_else(|| text.parse().ok()).or_else(local);
    Ok(time.and_then(|time| time.try_into().ok()).ok_or(FORMS)?)
}

pub fn rate(text: &str) -> Parsed<Rate> {
    const FORMS: &str = "write a rate above zero, in bits (10G, 2.5Gbps) or packets (250kpps)";
    if text.ends_with("B/s") {
        return Err(format!("a rate counts bits, not bytes; {FORMS}"));
    }
    let (number, unit) = split(text)
        .filter(|(number, _)| number.real() > 0.0)
        .ok_or(FORMS)?;
    let per_second = |suffixes: &[&str]| {
        let factor = suffixes
            .iter()
            .find_map(|suffix| scale(unit.strip_suffix(suffix)?, 1000))?;
        Some(number.real() * factor as f64).filter(|rate| rate.is_finite())
    };
    let packets = per_second(&["pps", "p/s"]).map(Rate::PacketsPerSecond);
    let bits =
        per_second(&["", "b", "bps", "b/s", "bit", "bit/s", "bits/s"]).map(Rate::BitsPerSecond);
    Ok(packets.or(bits).ok_or(FORMS)?)
}

pub fn probability(text: &str) -> Parsed<f64> {
    let share = split(text).and_then(|(number, unit)| match unit.as_str() {
        "" => Some(number.real()),
        "%" => Some(number.real() / 100.0),
        _ => None,
    });
    Ok(share
        .filter(|share| *share <= 1.0)
        .ok_or("write a share of at most 1, as in 0.01 or 1%")?)
}

pub fn ttl(text: &str) -> Parsed<u8> {
    positive_count(text).map_err(|_| "write a number from 1 to 255".into())
}

pub fn fill(text: &str) -> Parsed<Fill> {
    match text.to_lowercase().as_str() {
        "zero" => Ok(Fill::Byte(0)),
        "skip" => Ok(Fill::Skip),
        byte => count(byte)
            .map(Fill::Byte)
            .map_err(|_| "write zero, skip, or a byte such as 0xFF".into()),
    }
}

/// A stream's destination, with or without `udp://`.
pub fn destination(text: &str) -> Parsed<SocketAddr> {
    let endpoint = text
        .parse::<Endpoint>()
        .ok()
        .filter(|endpoint| endpoint.sender().is_none() && !endpoint.is_ethernet());
    let address = text
        .parse()
        .ok()
        .or(endpoint.map(|endpoint| endpoint.address()));
    Ok(address.ok_or("write ADDR:PORT, as in 239.1.2.3:5000 or [ff15::1]:5000")?)
}

/// Likewise a list or a range of them, or raw Ethernet, which may be just `0xAEFE` or `0xAEFE/MAC`.
pub fn destinations(text: &str) -> Parsed<Endpoints> {
    let lower = text.to_ascii_lowercase();
    if lower.starts_with("eth://") || lower.starts_with("0x") {
        let scheme = if lower.starts_with("0x") {
            "eth://"
        } else {
            ""
        };
        return (format!("{scheme}{text}").parse())
            .map_err(|error: rawlane::Error| error.to_string());
    }
    if !text.contains(['+', ',']) {
        return destination(text).map(Endpoints::from);
    }
    let scheme = if text
        .split(',')
        .next()
        .is_some_and(|first| first.contains("://"))
    {
        ""
    } else {
        "udp://"
    };
    (format!("{scheme}{text}").parse()).map_err(|error: rawlane::Error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_has_several_forms() {
        let moment = SystemTime::UNIX_EPOCH + Duration::new(1_896_091_200, 123_456_789);
        for text in [
            "2030-01-31T12:00:00.123456789Z",
            "2030-01-31 13:00:00.123456789+01:00",
            "1896091200.123456789",
            "@1896091200.123456789",
        ] {
            assert_eq!(time(text), Ok(moment), "{text}");
        }
        assert!(time("+1h").unwrap() > SystemTime::now() + Duration::from_secs(3000));
        assert!(time("2030-01-31T13:00").is_ok());
        for text in ["", "noon", "5s", "5m", "+", "2030-02-31T00:00Z", "1e99"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    const NONSENSE: [&str; 11] = [
        "", " ", "-1", "k", "1x", "nan", "inf", "1e999", "0x", "1.2.3", "é1é",
    ];

    #[test]
    fn counts() {
        for (text, expected) in [
            ("0", 0),
            ("150K", 150_000),
            ("1.1k", 1100),
            ("1_000", 1000),
            ("1e6", 1_000_000),
            ("0XfF", 255),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(count(text), Ok(expected), "{text}");
        }
        for text in NONSENSE
            .into_iter()
            .chain(["1.5", "18446744073709551616", "99999999T"])
        {
            assert!(count::<u64>(text).is_err(), "{text}");
        }
        assert!(positive_count::<u64>("0").is_err());
        assert!(count::<u8>("256").is_err());
    }

    #[test]
    fn sizes() {
        for (text, expected) in [
            ("12", 12_u64),
            ("12B", 12),
            ("0x10", 16),
            ("8k", 8192),
            ("64 MiB", 64 << 20),
            ("64mi", 64 << 20),
            ("1.5GB", 1_500_000_000),
            ("0.1KiB", 102),
        ] {
            assert_eq!(size(text), Ok(expected), "{text}");
        }
        for text in NONSENSE.into_iter().chain(["1.5", "1ib", "99999999T"]) {
            assert!(size::<u64>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, micros) in [
            ("250us", 250),
            ("500MS", 500_000),
            ("1.5s", 1_500_000),
            (".5", 500_000),
            ("2min", 120_000_000),
            ("1H", 3_600_000_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        for text in NONSENSE.into_iter().chain(["0s", "1e18s", "1e300d"]) {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates() {
        for text in [
            "10G",
            "10g",
            "10Gbps",
            "10GBPS",
            "10Gb/s",
            "10 Gbit/s",
            "10000M",
            "1e10",
        ] {
            assert_eq!(rate(text), Ok(Rate::BitsPerSecond(1e10)), "{text}");
        }
        for text in ["250kpps", "250KPPS", "0.25Mpps", "250000pps"] {
            assert_eq!(rate(text), Ok(Rate::PacketsPerSecond(250e3)), "{text}");
        }
        for text in NONSENSE
            .into_iter()
            .chain(["0", "0pps", "100MB/s", "1e308T"])
        {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shares_fills_and_destinations() {
        assert_eq!(probability("1%"), Ok(0.01));
        assert_eq!(probability("0.01"), Ok(0.01));
        assert!(probability("101%").is_err() && probability("5").is_err());
        assert_eq!(fill("ZERO"), Ok(Fill::Byte(0)));
        assert_eq!(fill("0xFf"), Ok(Fill::Byte(255)));
        assert_eq!(fill("Skip"), Ok(Fill::Skip));
        assert!(fill("0x100").is_err());
        assert_eq!(destination("udp://[ff15::1]:5"), destination("[ff15::1]:5"));
        assert!(destination("239.1.2.3").is_err());
    }
}
