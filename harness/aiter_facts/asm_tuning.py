"""The part of aiter's tuned GEMM table that touches the leaderboard's (n, k) pairs."""

from typing import Any

from harness.aiter_facts.asm_gemm import Tile

# By (n, k), as m:kernel:µs. `ck` marks a blockscale kernel. No row of the table splits K.
_ROWS = {
    (2112, 7168): """
        1:32x128:12.3647 8:32x128:12.8435 3000:224x128:33.1164 32768:160x384:293.0219
        65536:160x384:575.6528
    """,
    (3072, 1536): """
        1:32x128:5.7648 2:32x128:5.8068 4:32x128:5.7958 8:128x128:5.4682 16:32x128:6.009
        32:64x128:6.1627 64:32x128:6.149 128:32x128:6.1683 256:32x128:6.1771 512:ck64x128:8.7335
        1024:ck128x128:10.7099 1536:ck96x128:12.9268 2048:ck128x256:16.228 3000:160x256:15.3407
        4096:ck128x384:28.6765 8192:ck128x384:50.2556 16384:ck128x384:97.6538
        20480:ck128x384:118.3924
    """,
    (4096, 512): """
        60000:256x256:165.0566
    """,
    (7168, 2048): """
        1:64x128:6.3797 2:32x128:6.2888 4:96x128:6.45 8:64x128:5.836 16:32x128:6.4858
        32:128x128:6.821 64:32x128:6.8112 128:32x128:6.8857 256:64x128:7.8351 512:ck64x256:13.0804
        1024:ck128x128:19.98 1536:ck128x384:26.9209 2048:ck128x256:40.0639 3000:192x256:37.8602
        4096:ck128x384:77.5343 8192:ck128x384:135.959 16384:ck128x384:269.441
        20480:ck128x384:333.465
    """,
}
_KERNEL_IDS = """
    ck64x128:0 ck64x256:1 ck96x128:4 ck128x128:8 ck128x256:9 ck128x384:10 32x128:21 64x128:29
    96x128:37 128x128:42 160x256:47 160x384:48 192x256:50 224x128:51 256x256:54
"""
# The other pairs that have rows, as n:k. A pair in neither list has none.
_OTHER_PAIRS = """
    128:49920 128:322816 128:423168 192:1024 256:256 256:768 256:1024 256:19968 512:4096
    512:7168 800:5120 896:1280 1024:3072 1024:4096 1280:8192 1280:60672 1536:3072 1536:7168
    1664:61696 1792:7424 1792:8192 2048:6144 2048:7168 2048:8192 2304:16384 2560:3328 2560:8192
    2688:68096 3072:6144 3200:6400 3200:10496 3456:517376 3584:738560 4096:768 4096:1024
    4096:4096 4096:8192 4096:14336 4608:7168 4608:16384 4864:7168 5120:1280 5120:5120 5120:6400
    5120:7168 5120:25600 5376:4096 5760:3584 6016:1024 6144:2048 6144:3072 6144:4096 6144:4608
    6144:5376 6144:12288 6144:16384 6272:5888 6400:5120 7040:5376 7040:5632 7168:256 7168:2304
    7168:8192 7168:10752 7168:16384 7168:18432 7552:1024 7936:540672 8192:1024 8192:2048
    8192:3584 8192:4096 8192:7168 8192:8192 8192:28672 8960:15360 9216:16384 9344:12800
    10240:8192 10880:28416 11136:12544 12288:512 12288:1536 12288:4096 12288:6144 12800:5120
    13184:53504 13312:10240 13312:16384 13568:8704 14336:8192 14976:7680 15360:13824 16384:512
    16384:2048 16384:4096 16384:6656 16384:8192 16384:13312 16384:16384 16384:26624 16384:53248
    18432:7168 18432:16384 20480:16384 24576:1536 26624:16384 28672:4096 31104:7168 32384:2304
    32768:512 43392:1792 44416:1280 44416:17920 51200:5120 53248:16384 57344:8192 59136:8192
    61056:5376 61696:4608 106496:16384 547328:2048 951552:4352
"""
_BLOCKSCALE = "a4w4_blockscale_256x{}x128_16x16_16x16_8x32x1_8x32x1_1x32x1x8_8_2x2_intrawave_v3"


def tuned_rows() -> list[dict[str, Any]]:
    """The rows, with the table's columns. The rates are worked out from the time."""
    ids = dict(pair.split(":") for pair in _KERNEL_IDS.split())
    rows = []
    for (n, k), listed in _ROWS.items():
        for cells in (row.split(":") for row in listed.split()):
            m, kernel, microseconds = int(cells[0]), cells[1], float(cells[2])
            moved_bytes = (m + n) * k // 2 + 2 * m * n
            rows.append(
                {
                    **{"cu_num": 256, "M": m, "N": n, "K": k, "kernelId": int(ids[kernel])},
                    **{"splitK": 0, "us": microseconds, "kernelName": _full_name(kernel)},
                    "tflops": round(2 * m * n * k / microseconds / 1e6, 2),
                    "bw": round(moved_bytes / microseconds / 1e3, 2),
                    "errRatio": 0.0,
                }
            )
    return rows


def tuned_kernels() -> dict[tuple[int, int, int], str]:
    """Full kernel names by (m, n, k)."""
    return {(row["M"], row["N"], row["K"]): row["kernelName"] for row in tuned_rows()}


def has_rows_not_carried(n: int, k: int) -> bool:
    return f"{n}:{k}" in _OTHER_PAIRS.split()


def _full_name(kernel: str) -> str:
    if kernel.startswith("ck"):
        return _BLOCKSCALE.format(kernel.removeprefix("ck"))
    return Tile.parse(kernel).kernel_name
