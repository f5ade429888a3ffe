//! Decodes the kernel's log against its binary, whose symbols hold the strings.
//!
//! `defmt-decoder` would not do here: it knows nothing of a load address, and it turns on
//! `serde_json`'s `arbitrary_precision` for every program that links it.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use defmt_parser::{Fragment, ParserMode, Type};
use elf::ElfBytes;
use elf::endian::LittleEndian;
use oxccl_shared::KernelLog;
use serde::Deserialize;

/// What the name of one of `defmt`'s symbols says.
#[derive(Debug, Deserialize)]
struct Format {
    tag: String,
    data: String,
}

/// The messages of one kernel binary.
#[derive(Debug)]
pub struct Decoder(HashMap<u16, Format>);

impl Decoder {
    /// Reads the kernel binary at `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let messages = Self::messages(&std::fs::read(path)?).filter(|found| !found.is_empty());
        let wrong = || io::Error::new(io::ErrorKind::InvalidData, "not a kernel with its symbols");
        messages.map(Self).ok_or_else(wrong)
    }

    fn messages(binary: &[u8]) -> Option<HashMap<u16, Format>> {
        let file = ElfBytes::<LittleEndian>::minimal_parse(binary).ok()?;
        let (symbols, names) = file.symbol_table().ok()??;
        let message = |symbol: elf::symbol::Symbol| {
            let message = serde_json::from_str(names.get(symbol.st_name as usize).ok()?).ok()?;
            Some((symbol.st_value.try_into().ok()?, message))
        };
        Some(symbols.iter().filter_map(message).collect())
    }

    /// A line for each entry of a [`KernelLog`], and a last one if some cannot be decoded.
    pub fn lines(&self, mut entries: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        while !entries.is_empty() {
            let left = entries.len();
            let Some(line) = self.line(&mut entries) else {
                lines.push(format!("({left} bytes that are cut short, or of another kernel)"));
                break;
            };
            lines.push(line);
        }
        lines
    }

    /// `text`, with the entries that follow each [`KernelLog::MARK`] decoded.
    pub fn expand(&self, text: &str) -> String {
        let mut parts = text.split(KernelLog::MARK);
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let digits = part.bytes().take_while(u8::is_ascii_hexdigit).count();
            let (entries, rest) = part.split_at(digits - digits % 2);
            expanded += &self.lines(&hex::decode(entries).unwrap_or_default()).join("\n");
            expanded += rest;
        }
        expanded
    }

    fn line(&self, bytes: &mut &[u8]) -> Option<String> {
        let [base, index] = [take(bytes)?, take(bytes)?].map(u16::from_le_bytes);
        let message = self.0.get(&index.wrapping_sub(base))?;
        let mut line = String::from(if message.tag == "defmt_error" { "error: " } else { "" });
        // The kernel's messages use each argument once, in order, and only these types.
        for fragment in defmt_parser::parse(&message.data, ParserMode::Strict).ok()? {
            line += &match fragment {
                Fragment::Literal(text) => text.into_owned(),
                Fragment::Parameter(parameter) => match parameter.ty {
                    Type::U32 => u32::from_le_bytes(take(bytes)?).to_string(),
                    Type::U64 => u64::from_le_bytes(take(bytes)?).to_string(),
                    Type::Str => {
                        let length = u32::from_le_bytes(take(bytes)?) as usize;
                        str::from_utf8(bytes.split_off(..length)?).ok()?.escape_debug().to_string()
                    }
                    _ => return None,
                },
            };
        }
        Some(line)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
