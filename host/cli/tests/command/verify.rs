//! `oxccl verify`.

use oxccl::registry;

use crate::{is_refused, succeeds};

fn verify(arguments: &str) -> String {
    succeeds(&format!("verify {arguments}"))
}

/// The cases, calls and tasks in the table's row for `name`.
fn row(table: &str, name: &str) -> Option<[u64; 3]> {
    let words = table
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()))
        .find(|words| words.first() == Some(&name))?;
    Some([1, 2, 3].map(|column| words[column].parse().unwrap()))
}

#[test]
fn a_seeded_part_of_the_matrix_passes() {
    let table = verify("--sample 8");
    for name in registry::all().map(|template| template.name).chain(["auto"]) {
        assert!(row(&table, name).is_some_and(|[cases, ..]| cases >= 20), "{name} in\n{table}");
    }
}

#[test]
fn each_option_fixes_one_dimension() {
    let table = verify("--topology 7x3 --algo nhr --op all_gather --bytes 1G");
    let [cases, calls, tasks] = row(&table, "nhr").unwrap();
    assert_eq!(([cases, calls], row(&table, "ring")), ([4, 8], None), "{table}");

    let table = verify("--topology 7x3 --algo nhr --op all_gather --bytes 1K");
    assert!(row(&table, "nhr").unwrap()[2] < tasks, "{table}");
    let table = verify("--topology 2+3/4+5 --algo auto --op reduce --bytes 0 --soc 950");
    assert!(table.contains("1 of 1 cases passed"), "{table}");
}

#[test]
fn a_large_shape_is_one_call() {
    let text = verify("--topology 128x8");
    assert!(text.starts_with("--topology 128x8 --op all_reduce --algo auto --soc a2\n"), "{text}");
    assert!(
        text.contains("on levels of [8, 128]") && text.contains("1 of 1 cases passed"),
        "{text}"
    );
}

#[test]
fn wrong_options_are_named() {
    for (arguments, complaint) in [
        ("--topology 0x3", "not a shape"),
        ("--topology 99999x8", "1 to 16384 ranks"),
        ("--topology 128x8 --soc cpu", "CPUs take at most 512"),
        ("--topology 1024 --algo mesh", "at most 512 ranks"),
        ("--algo pairwise --op reduce", "--algo pairwise does not serve reduce"),
        ("--algo any_path --soc cpu", "needs two fabrics"),
        ("--algo spiral", "possible values: mesh, ring"),
        ("--op reduce --datatype fp64 --soc a2", "fp64 cannot be reduced"),
        ("--bytes 99T", "--bytes is at most"),
        ("--topology 512x8 --algo ring --bytes 1T", "tasks"),
        ("--topology 2 --op all_reduce --algo ring --soc cpu --bytes 4T", "a call has about"),
    ] {
        is_refused(&format!("verify {arguments}"), complaint);
    }
}
