//! Kernels in a row that pass whole tensors through memory, where one kernel would keep them in
//! registers. A trace does not show addresses, so being neighbours in a stream is the evidence.

use std::collections::BTreeSet;

use super::Saving;
use super::survey::{Claims, Survey};
use crate::analysis::libraries::kernels::{WorkClass, WorkFacts};
use crate::analysis::libraries::names::KernelName;
use crate::plumbing::ratio::Ratio;
use crate::trace::{MICROSECOND, Ns, OpId};

/// A shorter kernel takes the time of its start, which is the subject of `launch-bound` and `dispatch`.
const LONG_KERNEL: Ns = 5 * MICROSECOND;
/// Two in a row are usual in any model: a bias and an activation.
const SHORTEST_CHAIN: usize = 3;
/// One kernel can take only so many tensors, and a longer row is several expressions.
const LONGEST_CHAIN: usize = 12;
/// The fused kernel takes as long as the longest of them, and more if they have inputs of their own.
const FUSED_INTO_LONGEST: Saving = Saving::percent(60, 100);

/// Scaling, a bias, a mask, dropout and changes of type, with their copies.
const MOST_BETWEEN_PRODUCTS: usize = 16;
/// Attention's softmax goes over all that the product wrote. A router's, or a classifier's, is
/// shorter than this share of the product before it.
const SOFTMAX_OF_SCORES: Ratio = Ratio::new(1, 4);
/// The scores never reach memory, so what lay between the products nearly goes,
const SCORES_NOT_STORED: Saving = Saving::percent(75, 100);
/// and the products no longer write and read them.
const PRODUCTS_FUSED: Saving = Saving::percent(0, 55);
/// With an odd length of sequence they also leave a slow kernel behind.
const ODD_PRODUCTS_FUSED: Saving = Saving::percent(50, 90);

/// Adam's seven passes move about 20 arrays, and its fused kernel 7. On an H200 that saved 58%.
const ONE_PASS: Saving = Saving::percent(35, 70);

pub fn separate_kernels(survey: &Survey) -> Claims {
    let mut claims = Vec::new();
    if survey.time_in(|_, facts| facts.has(KernelName::Eager)) == 0 {
        return claims;
    }
    // Copies and changes of type are mostly of other tensors, so they neither count nor end a chain.
    let belongs =
        |facts: WorkFacts| facts.has(KernelName::Eager) || facts.class == WorkClass::Copies;
    let counts = |&op: &OpId| {
        survey.facts_of(op).class != WorkClass::Copies && survey.duration(op) >= LONG_KERNEL
    };
    let mut row = Vec::new();
    survey.each_run(belongs, |_, run, _| {
        row.clear();
        row.extend(run.iter().copied().filter(counts));
        // One kernel again and again is a loop over different tensors.
        let is_chain =
            |chain: &&[OpId]| chain.len() >= SHORTEST_CHAIN && kernels_among(survey, chain) > 1;
        for chain in row.chunks(LONGEST_CHAIN).filter(is_chain) {
            let longest = chain.iter().copied().max_by_key(|&op| survey.duration(op));
            let others = chain.iter().filter(|&&op| Some(op) != longest);
            claims.extend(others.map(|&op| (op, FUSED_INTO_LONGEST)));
        }
    });
    claims
}

/// A softmax, or its gradient, between two products.
pub fn attention(survey: &Survey) -> Claims {
    let mut claims = Vec::new();
    let is_softmax =
        |facts: WorkFacts| facts.has(KernelName::Softmax) && facts.class != WorkClass::Attention;
    if survey.time_in(|_, facts| is_softmax(facts)) == 0 {
        return claims;
    }
    let belongs = |facts: WorkFacts| {
        is_softmax(facts) || matches!(facts.class, WorkClass::Elementwise | WorkClass::Copies)
    };
    let product =
        |op: Option<OpId>| op.filter(|&op| survey.facts_of(op).class == WorkClass::Products);
    survey.each_run(belongs, |before, run, after| {
        let mut softmaxes = run.iter().filter(|&&op| is_softmax(survey.facts_of(op)));
        if let (Some(&softmax), None) = (softmaxes.next(), softmaxes.next())
            && let Some((before, after)) = product(before).zip(product(after))
            && run.len() <= MOST_BETWEEN_PRODUCTS
            && survey.duration(softmax) >= LONG_KERNEL
            && SOFTMAX_OF_SCORES.is_reached(survey.duration(softmax), survey.duration(before))
        {
            claims.extend([before, after].map(|op| {
                let is_odd = survey.facts_of(op).has(KernelName::NarrowestLoads);
                (op, if is_odd { ODD_PRODUCTS_FUSED } else { PRODUCTS_FUSED })
            }));
            claims.extend(run.iter().map(|&op| (op, SCORES_NOT_STORED)));
        }
    });
    claims
}

/// Several passes over all parameters.
pub fn optimizer(survey: &Survey) -> Claims {
    let mut claims = Vec::new();
    let belongs = |facts: WorkFacts| facts.has(KernelName::Foreach);
    if survey.time_in(|_, facts| belongs(facts)) > 0 {
        survey.each_run(belongs, |_, run, _| {
            if kernels_among(survey, run) >= SHORTEST_CHAIN {
                claims.extend(run.iter().map(|&op| (op, ONE_PASS)));
            }
        });
    }
    claims
}

fn kernels_among(survey: &Survey, ops: &[OpId]) -> usize {
    let name = |&op: &OpId| survey.trace.work(op).kernel_name();
    BTreeSet::from_iter(ops.iter().filter_map(name)).len()
}
