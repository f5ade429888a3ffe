//! One buffer of a call: an array, or a list of them end to end.

use oxccl::tensor;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::array;
use crate::error::Result;

pub type Operand = tensor::Operand<Py<PyAny>>;

fn is_list(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

/// Whether `object` is an array, or a list of them that is not empty.
pub fn holds_arrays(object: &Bound<'_, PyAny>) -> bool {
    fn all(list: &Bound<'_, PyAny>, test: impl Fn(&Bound<'_, PyAny>) -> bool) -> bool {
        let entries = || list.try_iter().into_iter().flatten();
        is_list(list)
            && entries().next().is_some()
            && entries().all(|it| it.is_ok_and(|it| test(&it)))
    }
    let is_entry = |entry: &Bound<'_, PyAny>| array::is_array(entry) || all(entry, array::is_array);
    array::is_array(object) || all(object, is_entry)
}

/// The operand `object`, which errors call `name`. An entry of a list may be a list in turn.
pub fn operand(object: &Bound<'_, PyAny>, name: &'static str, is_written: bool) -> Result<Operand> {
    let push = |operand: &mut Operand, array: &Bound<'_, PyAny>| {
        Result::Ok(operand.push(array::view(array, name)?)?)
    };
    if !is_list(object) {
        let mut operand = Operand::new(name, is_written);
        return push(&mut operand, object).map(|()| operand);
    }
    let mut operand = Operand::list(name, is_written);
    for (index, entry) in object.try_iter()?.enumerate() {
        let entry = entry?;
        operand.begin_entry();
        let pushed = match is_list(&entry) {
            true => entry.try_iter()?.try_for_each(|part| push(&mut operand, &part?)),
            false => push(&mut operand, &entry),
        };
        pushed.map_err(|exception| exception.within(format_args!("entry {index}")))?;
    }
    Ok(operand)
}
