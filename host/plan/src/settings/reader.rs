//! Reads single variables, and notes those whose values are wrong.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::syntax::{self, Syntax};
use crate::Error;

/// The work that a wrong variable can fail. A program is not failed by a variable that only another
/// interface uses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scope {
    /// Making any communicator on CPUs.
    Communicator,
    /// Joining ranks that may be in other processes.
    Join,
    /// The calls of HCCL's C interface.
    Hccl,
    /// ACL's calls that need a device.
    Acl,
}

/// A variable whose value is wrong, with the three fields of HCCL's EI0001 report.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct BadVariable {
    /// The variable.
    pub name: &'static str,
    /// Its value.
    pub value: String,
    /// The values that it may have.
    pub expected: String,
    pub(super) scopes: &'static [Scope],
}

impl From<&BadVariable> for Error {
    fn from(BadVariable { name, value, expected, .. }: &BadVariable) -> Self {
        Self::invalid(name, format_args!("is {value:?}; expected {expected}"))
    }
}

/// The value of a variable of this process.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into())
}

/// Reads the variables whose wrong values fail `scopes`. With no scope, a wrong value is ignored.
/// Each method gives `None` for a variable that is unset or wrong.
pub(super) struct Reader<'a> {
    pub lookup: &'a dyn Fn(&str) -> Option<String>,
    pub scopes: &'static [Scope],
    pub refused: &'a RefCell<Vec<BadVariable>>,
}

impl Reader<'_> {
    /// The value without the spaces around it. An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        (self.lookup)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Any whole number.
    pub fn value(&self, name: &'static str) -> Option<u64> {
        self.read(name, ("a whole number", syntax::parsed))
    }

    /// A number in `range`, which `unit` describes.
    pub fn number<T>(&self, name: &'static str, unit: &str, range: RangeInclusive<T>) -> Option<T>
    where
        T: Display + FromStr + PartialOrd,
    {
        let expected = || format!("{unit} from {} to {}", range.start(), range.end());
        self.convert(name, |text| syntax::number(text, &range).ok_or_else(expected))
    }

    /// 0 or 1.
    pub fn switch(&self, name: &'static str) -> Option<bool> {
        self.read(name, ("0 or 1", |text| matches!(text, "0" | "1").then_some(text == "1")))
    }

    pub fn read<T>(&self, name: &'static str, (expected, parse): Syntax<T>) -> Option<T> {
        self.convert(name, |text| parse(text).ok_or(expected))
    }

    /// As [`read`](Self::read), but an unset variable is parsed as empty text.
    pub fn require<T>(&self, name: &'static str, (expected, parse): Syntax<T>) -> Option<T> {
        self.accept(name, self.text(name).unwrap_or_default(), |text| parse(text).ok_or(expected))
    }

    /// For a `parse` whose error says what it expected.
    pub fn convert<T, E: Display>(
        &self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.accept(name, self.text(name)?, parse)
    }

    /// As [`convert`](Self::convert), for a variable whose empty value has a meaning.
    pub fn even_if_empty<T, E: Display>(
        &self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.accept(name, (self.lookup)(name)?.trim().into(), parse)
    }

    fn accept<T, E: Display>(
        &self,
        name: &'static str,
        value: String,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let (parsed, scopes) = (parse(&value), self.scopes);
        if let (Err(expected), [_, ..]) = (&parsed, scopes) {
            let expected = expected.to_string();
            self.refused.borrow_mut().push(BadVariable { name, value, expected, scopes });
        }
        parsed.ok()
    }
}
