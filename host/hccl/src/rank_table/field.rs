//! A value that knows its path, and the forgiving ways to read one.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::RankTableErrorKind::{BadValue, MissingField, Syntax};
use super::{RankTableError, RankTableErrorKind, Result, json};

/// A place in the table, whose value may be absent. It displays as its path.
pub(super) struct Field<'a> {
    json: Option<&'a str>,
    place: JsonPath<'a>,
}

enum JsonPath<'a> {
    Root,
    Key(&'a Field<'a>, &'static str),
    Item(&'a Field<'a>, usize),
}

/// An item of a list of objects, already split.
pub(super) struct Object<'a, const N: usize> {
    item: Field<'a>,
    keys: &'static [&'static str; N],
    found: json::Members<'a, N>,
}

impl<const N: usize> Object<'_, N> {
    /// As [`Field::members`].
    pub fn members(&self) -> Result<[Field<'_>; N]> {
        self.item.adopt(self.keys, &self.found)
    }
}

impl<'a> Field<'a> {
    pub fn root(text: &'a str) -> Self {
        Self { json: Some(text), place: JsonPath::Root }
    }

    /// The field, unless it is absent, null or an empty string.
    pub fn given(&self) -> Option<&Self> {
        let is_blank = self.scalar().is_some_and(|text| text.is_empty());
        (self.json.is_some() && !is_blank).then_some(self)
    }

    pub fn optional<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.given().map(read).transpose()
    }

    /// The members of an object that have these keys. Other members are ignored.
    pub fn members<const N: usize>(&self, keys: [&'static str; N]) -> Result<[Field<'_>; N]> {
        let found = json::members(self.json.unwrap_or_default(), &keys).map_err(|error| {
            // Splitting the root checks the whole file's syntax, so later failures are of type.
            match self.place {
                JsonPath::Root => {
                    RankTableError::new(Syntax, "", &error.to_string(), "a JSON object")
                }
                _ => self.bad("an object"),
            }
        })?;
        self.adopt(&keys, &found)
    }

    fn adopt<const N: usize>(
        &self,
        keys: &[&'static str; N],
        found: &json::Members<'a, N>,
    ) -> Result<[Field<'_>; N]> {
        let member = |index: usize, json| Field { json, place: JsonPath::Key(self, keys[index]) };
        if let Some((index, again)) = found.repeated {
            return Err(member(index, Some(again)).bad("the key only once in its object"));
        }
        Ok(std::array::from_fn(|i| member(i, found.values[i].filter(|json| *json != "null"))))
    }

    /// The items of a list, whose length must be in `lengths`.
    pub fn items(
        &self,
        lengths: RangeInclusive<usize>,
    ) -> Result<impl ExactSizeIterator<Item = Field<'_>>> {
        let (least, most) = (*lengths.start(), *lengths.end());
        let expected = format_args!("a list of {least} to {most} items");
        let (items, length) =
            json::items(self.json.unwrap_or_default(), most).map_err(|_| self.bad(expected))?;
        if !lengths.contains(&length) {
            return Err(RankTableError::new(BadValue, self, &format!("{length} items"), expected));
        }
        Ok(items.into_iter().enumerate().map(|(index, json)| self.item(index, Some(json.get()))))
    }

    /// As [`Self::items`] and then [`Self::members`], but faster.
    pub fn objects<const N: usize>(
        &self,
        lengths: RangeInclusive<usize>,
        keys: &'static [&'static str; N],
    ) -> Result<impl ExactSizeIterator<Item = Object<'_, N>>> {
        match json::objects(self.json.unwrap_or_default(), *lengths.end(), keys) {
            Ok((objects, length)) if lengths.contains(&length) => {
                let object =
                    move |(index, found)| Object { item: self.item(index, None), keys, found };
                Ok(objects.into_iter().enumerate().map(object))
            }
            _ => {
                // Splitting the items one at a time finds which is at fault.
                self.items(lengths)?.try_for_each(|item| item.members(*keys).map(drop))?;
                Err(self.bad("a list of objects"))
            }
        }
    }

    fn item(&self, index: usize, json: Option<&'a str>) -> Field<'_> {
        Field { json, place: JsonPath::Item(self, index) }
    }

    /// A string without its surrounding spaces, or a number as it is spelled.
    pub fn text(&self, expected: impl Display) -> Result<Cow<'a, str>> {
        self.scalar().ok_or_else(|| self.bad(expected))
    }

    /// What `convert` makes of the text.
    pub fn parse<T>(
        &self,
        expected: impl Display,
        convert: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        self.scalar().and_then(|text| convert(&text)).ok_or_else(|| self.bad(expected))
    }

    /// Text of 1 to `most` bytes.
    pub fn name(&self, most: usize) -> Result<Cow<'a, str>> {
        let name = self.scalar().filter(|name| (1..=most).contains(&name.len()));
        name.ok_or_else(|| self.bad(format_args!("text of 1 to {most} bytes")))
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32> {
        let expected = format_args!("a whole number from {} to {}", range.start(), range.end());
        self.parse(expected, |text| whole(text).filter(|number| range.contains(number)))
    }

    /// Checks that the field states the length of `list`.
    pub fn counts(&self, list: &Field, length: usize) -> Result<()> {
        let expected = format_args!("{length}, the length of {list}");
        self.parse(expected, |text| (whole(text)? as usize == length).then_some(()))
    }

    pub fn port(&self) -> Result<u16> {
        self.number(1..=u16::MAX.into()).map(|port| port as u16)
    }

    pub fn address(&self) -> Result<IpAddr> {
        self.parse("an IPv4 or IPv6 address", |text| text.parse().ok())
    }

    /// The error for a field that is missing, or is not what was expected.
    pub fn bad(&self, expected: impl Display) -> RankTableError {
        self.error(if self.json.is_some() { BadValue } else { MissingField }, expected)
    }

    pub fn error(&self, kind: RankTableErrorKind, expected: impl Display) -> RankTableError {
        let value = self.scalar().unwrap_or(self.json.unwrap_or_default().into());
        RankTableError::new(kind, self, &value, expected)
    }

    fn scalar(&self) -> Option<Cow<'a, str>> {
        let json = self.json?;
        match json.as_bytes() {
            [b'-' | b'0'..=b'9', ..] => Some(json.into()),
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
                Some(json[1..json.len() - 1].trim().into())
            }
            [b'"', ..] => Some(serde_json::from_str::<String>(json).ok()?.trim().to_owned().into()),
            _ => None,
        }
    }
}

impl Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            JsonPath::Root => Ok(()),
            JsonPath::Key(Field { place: JsonPath::Root, .. }, key) => f.write_str(key),
            JsonPath::Key(object, key) => write!(f, "{object}.{key}"),
            JsonPath::Item(list, index) => write!(f, "{list}[{index}]"),
        }
    }
}

/// "1.20" as "1.2", and "2.0" as "2".
pub(super) fn without_trailing_zeros(number: &str) -> &str {
    if !number.contains('.') {
        return number;
    }
    let number = number.trim_end_matches('0');
    number.strip_suffix('.').unwrap_or(number)
}

/// Tools that hold numbers as floats write 3 as 3.0. "61.000" may mean 61,000, so it is refused.
fn whole(text: &str) -> Option<u32> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}
