//! A taste of what `cargo xtask conformance` runs in full.

use conformance::{contract, model};

#[tokio::test(flavor = "multi_thread")]
async fn the_contract_holds() {
    assert!(contract::print(&contract::run_on_fake("").await.unwrap()));
}

#[test]
fn the_model_holds_for_other_sequences_too() {
    let report = model::run(&model::Options { sequences: 64, seed: 2, ..Default::default() });
    assert!(report.failure.is_none(), "{report}");
}
