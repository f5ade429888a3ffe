//! The template, by name, in the library and in each subcommand. `tests/tests/ascend` runs its
//! kernel binary.

use std::process::Command;

use oxccl::{Config, Operation, ReduceOp, registry};
use oxccl_device::schedule::{Cost, Group};
use oxccl_example::PINCER;

fn run(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oxccl-example"));
    let output = command.args(arguments.split(' ')).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

#[test]
fn a_communicator_takes_it_by_name() {
    registry::register(&PINCER).unwrap();
    let pincer = registry::named("pincer").unwrap().id;
    std::thread::scope(|scope| {
        for mut world in Config::new().algorithm(Some(pincer)).local(5).unwrap() {
            scope.spawn(move || {
                let mut values: Vec<u64> =
                    (0..999).map(|index| index * world.rank() as u64).collect();
                world.all_reduce_in_place(&mut values, ReduceOp::Sum).unwrap();
                assert!(values.into_iter().eq((0..999).map(|index| index * 10)));
                assert_eq!(world.algorithm(Operation::AllReduce, 999 * 8), pincer);
            });
        }
    });
}

#[test]
fn its_cost_is_that_of_its_steps() {
    let schedule = PINCER.reduce_scatter.unwrap();
    for group in (1..20).map(|size| Group::new(0, size, 0)) {
        assert_eq!(schedule.cost(group), Cost::of_root(schedule, group));
    }
}

#[test]
fn it_is_verified_unasked() {
    let table = run("verify --topology 3x2 --soc a2");
    assert!(
        table.lines().any(|line| line.starts_with("pincer") && line.ends_with(" 0")),
        "{table}"
    );
    run("verify --algo pincer --sample 4");
}

#[test]
fn it_is_explained_with_its_own_cost() {
    let text = run("explain reduce_scatter --topology 8 --soc a2 --algo pincer");
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("Chosen pincer(8)") && words.contains("Steps 4 a chunk"), "{text}");
}

#[test]
fn it_is_timed_and_its_results_are_checked() {
    let text = run("bench broadcast -n 3 -r 1 -b 64K -e 64K --algorithm pincer");
    let row = Vec::from_iter(text.lines().last().unwrap().split_whitespace());
    assert_eq!(row[5..], ["pincer", "ok"], "{text}");
}
