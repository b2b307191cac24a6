#!POPCORN leaderboard amd-moe-mxfp4
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 29dc2bdb836e98ac. Change the variant, not this file.
#
# aiter's fused_moe as it comes, like the board's starter submission.

from functools import partial

import aiter.fused_moe as moe
from aiter import ActivationType, QuantType


def aiter_moe(data):
    hidden, *_, gate_up, down, gate_up_scale, down_scale, topk_weights, topk_ids, config = data
    # The weights go in as they came: a view or a clone would lose their `is_shuffled` mark.
    return moe.fused_moe(
        hidden,
        gate_up,
        down,
        topk_weights,
        topk_ids,
        activation=ActivationType.Silu,
        quant_type=QuantType.per_1x32,
        w1_scale=gate_up_scale,
        w2_scale=down_scale,
        hidden_pad=config["d_hidden_pad"] - config["d_hidden"],
        intermediate_pad=config["d_expert_pad"] - config["d_expert"],
    )


# Settings by (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs).
SETTINGS = {
    (4096, 1024, 256, 8, 1, 8): partial(aiter_moe),
    (7168, 2048, 32, 8, 1, 32): partial(aiter_moe),
    (4096, 1536, 64, 6, 1, 128): partial(aiter_moe),
    (7168, 256, 256, 8, 1, 16): partial(aiter_moe),
    (7168, 256, 256, 8, 1, 128): partial(aiter_moe),
    (7168, 256, 256, 8, 1, 512): partial(aiter_moe),
    (7168, 512, 32, 8, 1, 16): partial(aiter_moe),
    (7168, 512, 32, 8, 1, 128): partial(aiter_moe),
    (7168, 512, 32, 8, 1, 512): partial(aiter_moe),
    (7168, 2048, 32, 8, 1, 512): partial(aiter_moe),
}  # fmt: skip


def settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs):
    if (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs) in SETTINGS:
        return SETTINGS[(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)]
    return partial(aiter_moe)  # fmt: skip


def custom_kernel(data):
    config = data[-1]
    dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]
    nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]
    nexpertspertoken = config["n_experts_per_token"]
    run = settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)
    return run(data)
