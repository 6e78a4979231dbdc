//! Replays the fuzzer's corpus: its seeds, and each input that has caused a failure.

mod targets;

#[test]
fn corpus_satisfies_all_invariants() -> std::io::Result<()> {
    for (name, target) in targets::TARGETS {
        let files =
            std::fs::read_dir(format!("tests/fuzz/{name}"))?.collect::<Result<Vec<_>, _>>()?;
        assert!(!files.is_empty());
        for file in files {
            println!("{}", file.path().display());
            target(std::fs::read(file.path())?.into());
        }
    }
    Ok(())
}
