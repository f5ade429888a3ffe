//! Why a table was refused.

use std::fmt;
use std::path::{Path, PathBuf};

/// How many characters of a value an error repeats.
const SHOWN: usize = 80;

/// The sorts of [`RankTableError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RankTableErrorKind {
    /// The file cannot be read, is not a regular file, or is too large.
    Unreadable,
    /// The file is not a JSON object in UTF-8 or UTF-16.
    Syntax,
    /// A required field is absent or null.
    MissingField,
    /// A field breaks its rule, contradicts another, or is given twice.
    BadValue,
    /// The version is not 1.0, 1.2 or 2.0.
    UnsupportedVersion,
}

/// Why a rank table was refused. It displays as one line: the file, the field, the value and what
/// was expected.
#[derive(Clone, Debug)]
pub struct RankTableError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: RankTableErrorKind,
    file: PathBuf,
    field: String,
    value: String,
    expected: String,
}

impl RankTableError {
    pub(super) fn new(
        kind: RankTableErrorKind,
        field: impl fmt::Display,
        value: &str,
        expected: impl fmt::Display,
    ) -> Self {
        let value = match value.char_indices().nth(SHOWN) {
            Some((cut, _)) => format!("{}...", &value[..cut]),
            None => value.to_owned(),
        };
        let (field, expected) = (field.to_string(), expected.to_string());
        Self(Box::new(Details { kind, file: PathBuf::new(), field, value, expected }))
    }

    pub(super) fn in_file(mut self, file: &Path) -> Self {
        self.0.file = file.to_owned();
        self
    }

    /// What sort of error this is.
    pub fn kind(&self) -> RankTableErrorKind {
        self.0.kind
    }

    /// The field's path, such as `server_list[1].device[0].rank_id`. It is empty when the file as a
    /// whole is at fault.
    pub fn field(&self) -> &str {
        &self.0.field
    }

    /// The field's value, cut short but not escaped. It is empty for a missing field, and is the
    /// reason when the file as a whole is at fault.
    pub fn value(&self) -> &str {
        &self.0.value
    }

    /// What would have been accepted.
    pub fn expected(&self) -> &str {
        &self.0.expected
    }
}

impl fmt::Display for RankTableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use RankTableErrorKind::*;
        let Details { kind, file, field, value, expected } = &*self.0;
        write!(f, "rank table {file:?}: ")?;
        match kind {
            Unreadable | Syntax => write!(f, "{value}")?,
            MissingField => write!(f, "{field} is missing")?,
            BadValue | UnsupportedVersion => write!(f, "{field} is {value:?}")?,
        }
        write!(f, "; expected {expected}")
    }
}

impl std::error::Error for RankTableError {}
