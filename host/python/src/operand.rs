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

/// Whether `object` is an array, or a list that [`operand`] takes and that has an array in it.
pub fn holds_arrays(object: &Bound<'_, PyAny>) -> bool {
    fn count(object: &Bound<'_, PyAny>, depth: u32) -> Option<usize> {
        match is_list(object) && depth > 0 {
            true => object.try_iter().ok()?.map(|entry| count(&entry.ok()?, depth - 1)).sum(),
            false => array::is_array(object).then_some(1),
        }
    }
    count(object, 2).is_some_and(|arrays| arrays > 0)
}

/// The first array in `object`, which [`holds_arrays`].
pub fn first_array<'py>(object: &Bound<'py, PyAny>) -> Option<Bound<'py, PyAny>> {
    match is_list(object) {
        true => object.try_iter().ok()?.flatten().find_map(|entry| first_array(&entry)),
        false => Some(object.clone()),
    }
}

/// Whether `object` is a list with no entries, which may stand for an object or for no elements.
pub fn is_empty_list(object: &Bound<'_, PyAny>) -> bool {
    is_list(object) && object.is_empty().unwrap_or(false)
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
