//! The names by which people know a chip.

use oxccl_shared::chip::Chip;

/// The chip that `name` means, in any case: a family (A2), a market name (910B, Ascend 910C), or
/// what `npu-smi` and `aclrtGetSocName` call one model (910B3, Ascend910_9391, Ascend950PR_958b).
pub fn chip_named(name: &str) -> Option<Chip> {
    let name = name.trim().to_ascii_lowercase();
    let name = name.strip_prefix("ascend").unwrap_or(&name).trim_start_matches([' ', '-', '_']);
    let is_model_of = |family: &str| {
        name.strip_prefix(family).is_some_and(|model| model.starts_with(char::is_numeric))
    };
    match name {
        "a2" | "910b" => Some(Chip::A2),
        "a3" | "910c" | "910_93" => Some(Chip::A3),
        "950" | "960" | "910_96" => Some(Chip::Ascend950),
        _ if is_model_of("910b") => Some(Chip::A2),
        _ if is_model_of("910_93") => Some(Chip::A3),
        _ if name.starts_with("950pr") || name.starts_with("950dt") => Some(Chip::Ascend950),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_gives_its_chip() {
        let chips = [
            ("A2,a2,910B,910b,Ascend 910B,910B3,Ascend910B4-1,910B2C", Some(Chip::A2)),
            ("A3,910C,ascend-910c,910_93,Ascend910_9391", Some(Chip::A3)),
            ("950,Ascend950,950PR,950DT,Ascend950PR_958b,960", Some(Chip::Ascend950)),
            (",Ascend,910,910A,910ProB,910Bx,310P,9500,A4", None),
        ];
        for (names, chip) in chips {
            names.split(',').for_each(|name| assert_eq!(chip_named(name), chip, "{name}"));
        }
    }
}
