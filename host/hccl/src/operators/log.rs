//! The entry log: a line before each operator, with its arguments, and one after it.

use std::fmt::{Display, Write};
use std::time::Instant;

use oxccl_plan::raw::Call;
use oxccl_plan::{DataType, Operation};

use crate::ffi::report::CANN_LOG;
use crate::operators::boundary::Outcome;
use crate::operators::{Member, Road};

/// Entries of an array on one line.
const ROW: usize = 64;

/// HCCL's word for a type.
pub(super) fn type_name(data_type: DataType) -> &'static str {
    match data_type {
        DataType::Fp16 => "float16",
        DataType::Fp32 => "float32",
        DataType::Fp64 => "float64",
        DataType::Bf16 => "bfloat16",
        other => other.into(),
    }
}

fn log(lines: &str) {
    crate::operators::boundary::log(lines);
    CANN_LOG.get().inspect(|cann| lines.lines().for_each(|line| cann.info(line)));
}

#[derive(Debug)]
pub(crate) struct Entry {
    api: &'static str,
    tag: String,
    fields: String,
    arrays: String,
}

impl Entry {
    /// Outside graph mode there is no `tag`, and one is made from the operator and the
    /// communicator.
    pub fn new(
        api: &'static str,
        tag: Option<&str>,
        comm: impl Member,
        first: Option<&Call<'_>>,
    ) -> Self {
        let (operator, name, rank) = (api.trim_start_matches("Hccl"), comm.name(), comm.rank());
        let tag = match (tag, first.filter(|_| operator != "BatchSendRecv")) {
            (Some(tag), _) => tag.into(),
            (_, Some(Call { operation: Operation::Send, root, .. })) => {
                format!("SendRecv_{name}_{rank}_{root}")
            }
            (_, Some(Call { operation: Operation::Receive, root, .. })) => {
                format!("SendRecv_{name}_{root}_{rank}")
            }
            _ if operator.starts_with("AlltoAll") => format!("{}_{name}", operator.to_uppercase()),
            _ => format!("{operator}_{name}"),
        };
        Self {
            api,
            tag: tag.escape_debug().to_string(),
            fields: String::new(),
            arrays: String::new(),
        }
    }

    pub fn field(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.fields, ", {name}[{value}]");
        self
    }

    pub fn pointer<T>(&mut self, name: &str, pointer: *const T) -> &mut Self {
        self.field(name, format_args!("{pointer:p}"))
    }

    pub fn data_type(&mut self, name: &str, data_type: DataType) -> &mut Self {
        self.field(name, type_name(data_type))
    }

    /// Logs where the array is, and its values on lines of their own.
    pub fn array(&mut self, name: &str, values: &[usize]) -> &mut Self {
        for (first, row) in (0..).step_by(ROW).zip(values.chunks(ROW)) {
            let _ = write!(
                self.arrays,
                "\n{name}[{first}..{}]/{}={row:?}",
                first + row.len() - 1,
                values.len()
            );
        }
        self.pointer(name, values.as_ptr())
    }

    /// Writes the entry, runs `launch`, and writes the exit.
    pub fn around(
        mut self,
        (stream, device): (i32, i32),
        launch: impl FnOnce() -> Outcome<Road>,
    ) -> Outcome<Road> {
        self.field("streamId", stream).field("deviceId", device);
        let Self { api, tag, fields, arrays } = self;
        log(&format!("Entry-{api}: tag[{tag}]{fields}{arrays}"));
        let start = Instant::now();
        let road = launch()?;
        log(&format!("Exit-{api}: time[{} us], tag[{tag}]", start.elapsed().as_micros()));
        Ok(road)
    }
}
