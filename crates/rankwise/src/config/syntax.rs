//! How each kind of value is written. Files and variables share one syntax.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rankwise_memory::ByteSize;

/// A way to write values of one type, such that `parse` reads back what `show` wrote.
pub(super) trait Syntax {
    type Value;

    /// Whether `parse` would also take what a number, a switch or a list looks like.
    const TAKES_ANY_TEXT: bool = false;

    /// The error says what was expected instead.
    fn parse(text: &str) -> Result<Self::Value, String>;

    fn show(value: &Self::Value) -> String;
}

/// The candidate that `word` is most likely a slip for.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> &'a str {
    // No right name is this long, and the comparison's cost grows with the length.
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        // The first measure sees mistyped letters, and the second missing or swapped words.
        strsim::normalized_damerau_levenshtein(&word, &candidate)
            + strsim::sorensen_dice(&word, &candidate)
    };
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// Says that a word is none of `words`, and which of them is nearest.
pub(crate) fn none_of(word: &str, words: &[&str]) -> String {
    let nearest = nearest(word, words.iter().copied());
    format!("expected one of `{}`; the nearest to `{word}` is `{nearest}`", words.join("`, `"))
}

/// Looks a word up, whatever its case and whether its parts are joined by `-` or `_`.
pub(super) fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let wanted = text.to_lowercase().replace('-', "_");
    match choices.iter().find(|(word, _)| *word == wanted) {
        Some(&(_, value)) => Ok(value),
        None => Err(none_of(text, &choices.iter().map(|&(word, _)| word).collect::<Vec<_>>())),
    }
}

/// Declares an enum that is its own [`Syntax`], with a word for each variant.
macro_rules! choices {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* #[doc = concat!("Written `", $word, "`.")] $variant,)+
        }

        impl Syntax for $name {
            type Value = Self;

            fn parse(text: &str) -> Result<Self, String> {
                syntax::choose(text, &[$(($word, Self::$variant)),+])
            }

            fn show(value: &Self) -> String {
                String::from(match value { $(Self::$variant => $word,)+ })
            }
        }
    };
}
pub(super) use choices;

/// A duration of at least `LEAST_MILLISECONDS`.
pub(super) struct Time<const LEAST_MILLISECONDS: u64>;

/// The longest duration, so that adding any of them to an `Instant` cannot overflow.
const YEAR: Duration = Duration::from_secs(31_557_600);

impl<const LEAST_MILLISECONDS: u64> Syntax for Time<LEAST_MILLISECONDS> {
    type Value = Duration;

    fn parse(text: &str) -> Result<Duration, String> {
        let least = Duration::from_millis(LEAST_MILLISECONDS);
        // In lower case, `5M` is five minutes rather than five months.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if (least..=YEAR).contains(&duration) => Ok(duration),
            Ok(_) => Err(format!("expected a duration from {} to 1 year", Self::show(&least))),
            Err(_) => Err("expected a duration with its unit, such as `30s` or `200us`".into()),
        }
    }

    fn show(value: &Duration) -> String {
        humantime::format_duration(*value).to_string()
    }
}

/// A number of bytes.
pub(super) struct Size;

impl Syntax for Size {
    type Value = usize;

    fn parse(text: &str) -> Result<usize, String> {
        ByteSize::parse(text).map(|size| size.0).ok_or_else(|| {
            let unit = text.trim_start_matches(|letter: char| !letter.is_alphabetic());
            let unit = nearest(unit, ["B", "KiB", "GiB", "TiB", "MiB"]);
            format!("expected a size below 8 EiB, such as `64{unit}` or `67108864`")
        })
    }

    fn show(&bytes: &usize) -> String {
        ByteSize(bytes).to_string()
    }
}

/// A whole number above zero.
pub(super) struct Count;

impl Syntax for Count {
    type Value = usize;

    fn parse(text: &str) -> Result<usize, String> {
        let count = text.replace('_', "").parse().ok().filter(|&count| count > 0);
        count.ok_or_else(|| "expected a whole number above zero, such as `1000`".into())
    }

    fn show(value: &usize) -> String {
        value.to_string()
    }
}

/// A pool's priority.
pub(super) struct Priority;

impl Syntax for Priority {
    type Value = i32;

    fn parse(text: &str) -> Result<i32, String> {
        text.parse().map_err(|_| "expected a whole number, such as `50`".into())
    }

    fn show(value: &i32) -> String {
        value.to_string()
    }
}

/// On or off.
pub(super) struct Switch;

impl Syntax for Switch {
    type Value = bool;

    fn parse(text: &str) -> Result<bool, String> {
        let on = ["on", "true", "yes", "1"].map(|word| (word, true));
        let off = ["off", "false", "no", "0"].map(|word| (word, false));
        choose(text, &[on, off].concat())
    }

    fn show(&on: &bool) -> String {
        String::from(if on { "on" } else { "off" })
    }
}

/// The name of something.
pub(super) struct Name;

impl Syntax for Name {
    type Value = String;

    const TAKES_ANY_TEXT: bool = true;

    fn parse(text: &str) -> Result<String, String> {
        if text.is_empty() { Err("expected a name".into()) } else { Ok(text.to_owned()) }
    }

    fn show(value: &String) -> String {
        value.clone()
    }
}

/// A path, or nothing.
pub(super) struct Location;

impl Syntax for Location {
    type Value = Option<PathBuf>;

    const TAKES_ANY_TEXT: bool = true;

    fn parse(text: &str) -> Result<Self::Value, String> {
        if text.contains([char::REPLACEMENT_CHARACTER]) {
            return Err("expected a path that is UTF-8".into());
        }
        if Path::new(text).starts_with("~") {
            return Err("only a shell expands `~`; write the path in full".into());
        }
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn show(path: &Self::Value) -> String {
        path.iter().map(|path| path.to_string_lossy()).collect()
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// `value,value,...`
pub(super) struct List<S>(PhantomData<S>);

impl<S: Syntax> Syntax for List<S> {
    type Value = Vec<S::Value>;

    fn parse(text: &str) -> Result<Self::Value, String> {
        items(text).map(S::parse).collect()
    }

    fn show(values: &Self::Value) -> String {
        values.iter().map(S::show).collect::<Vec<_>>().join(",")
    }
}

/// `name=value,name=value,...`
pub(super) struct Table<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Table<S> {
    type Value = BTreeMap<String, S::Value>;

    fn parse(text: &str) -> Result<Self::Value, String> {
        let mut table = BTreeMap::new();
        for item in items(text) {
            let (name, value) = item
                .split_once('=')
                .ok_or_else(|| format!("expected `name=value`, not `{item}`"))?;
            let name = Name::parse(name.trim())?;
            let value = S::parse(value.trim()).map_err(|problem| format!("{name}: {problem}"))?;
            if table.contains_key(&name) {
                return Err(format!("`{name}` is given twice"));
            }
            table.insert(name, value);
        }
        Ok(table)
    }

    fn show(table: &Self::Value) -> String {
        let entries = table.iter().map(|(name, value)| format!("{name}={}", S::show(value)));
        entries.collect::<Vec<_>>().join(",")
    }
}
