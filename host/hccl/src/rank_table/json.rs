//! Splits JSON one level at a time into slices of its text.
//!
//! No tree is built, so what the reader does not ask for costs no memory, and a number keeps its
//! spelling.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The wanted members of an object.
pub(super) struct Members<'t, const N: usize> {
    pub values: [Option<&'t str>; N],
    /// The first wanted key that came again, with its later value.
    pub repeated: Option<(usize, &'t str)>,
}

/// Finds `keys` in the object that is all of `text`.
pub(super) fn members<'t, const N: usize>(
    text: &'t str,
    keys: &[&str; N],
) -> serde_json::Result<Members<'t, N>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let members = parser.deserialize_map(ObjectVisitor(keys))?;
    parser.end()?;
    Ok(members)
}

/// The first `most` items of the list in `text`, and how many it has in all.
pub(super) fn items(text: &str, most: usize) -> serde_json::Result<(Vec<&RawValue>, usize)> {
    serde_json::Deserializer::from_str(text)
        .deserialize_seq(ListVisitor { most, item: PhantomData })
}

/// [`items`] and then [`members`] of each, in one pass over the text instead of two.
pub(super) fn objects<'t, const N: usize>(
    text: &'t str,
    most: usize,
    keys: &[&str; N],
) -> serde_json::Result<(Vec<Members<'t, N>>, usize)> {
    serde_json::Deserializer::from_str(text)
        .deserialize_seq(ListVisitor { most, item: ObjectVisitor(keys) })
}

#[derive(Clone, Copy)]
struct ObjectVisitor<'k, const N: usize>(&'k [&'k str; N]);

impl<'t, const N: usize> DeserializeSeed<'t> for ObjectVisitor<'_, N> {
    type Value = Members<'t, N>;

    fn deserialize<D: Deserializer<'t>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_map(self)
    }
}

impl<'t, const N: usize> Visitor<'t> for ObjectVisitor<'_, N> {
    type Value = Members<'t, N>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'t>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Members { values: [None; N], repeated: None };
        while let Some(FieldName(key)) = map.next_key()? {
            let value = map.next_value::<&RawValue>()?.get();
            if let Some(index) = self.0.iter().position(|&wanted| wanted == key.trim_ascii())
                && members.values[index].replace(value).is_some()
            {
                members.repeated.get_or_insert((index, value));
            }
        }
        Ok(members)
    }
}

/// An object's key, which is copied only if it has an escape.
#[derive(Deserialize)]
struct FieldName<'t>(#[serde(borrow)] Cow<'t, str>);

struct ListVisitor<S> {
    most: usize,
    item: S,
}

impl<'t, S: DeserializeSeed<'t> + Copy> Visitor<'t> for ListVisitor<S> {
    type Value = (Vec<S::Value>, usize);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'t>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let (mut items, mut length) = (Vec::new(), 0);
        while let Some(item) = list.next_element_seed(self.item)? {
            length += 1;
            items.extend((length <= self.most).then_some(item));
        }
        Ok((items, length))
    }
}
