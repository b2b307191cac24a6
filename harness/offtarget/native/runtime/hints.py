"""The runtime's calls that steer caches and pools. They change a kernel's speed, not its result."""

from harness.emulate.threads.program import Unmodelled
from harness.offtarget import devices
from harness.offtarget.native.runtime.signatures import Int, read, write

_L2_FETCH_BYTES, _PERSISTING_L2_BYTES = 5, 6
"""Of cudaLimit. Those before them are the sizes of a kernel's stack, heap and so on."""
_WIDEST_FETCH = 128
_ACCESS_WINDOW = 1
_DEFAULT_POOL = 1


class HintCalls:
    """A value past the GPU's range is `unchecked`: some cards refuse it, and others clamp it."""

    def on_device_set_limit(self, limit: Int, value: int) -> None:
        most = {
            _L2_FETCH_BYTES: _WIDEST_FETCH,
            _PERSISTING_L2_BYTES: devices.target().persisting_l2_bytes,
        }
        if value > most.get(limit, value) or limit > _PERSISTING_L2_BYTES:
            raise Unmodelled(f"a value of {value:,} for the device's limit {limit}")

    def on_stream_set_attribute(self, _stream: int, attribute: Int, value: int) -> None:
        size = read("8xQ", value)[0] if attribute == _ACCESS_WINDOW else 0
        if size > devices.target().access_window_bytes:
            raise Unmodelled(f"an access policy window of {size:,} bytes")

    def on_ctx_reset_persisting_l2_cache(self) -> None:
        """Do nothing, as no cache is modelled."""

    def on_device_get_default_mem_pool(self, out: int) -> None:
        write("Q", out, _DEFAULT_POOL)

    def on_mem_pool_set_attribute(self) -> None:
        """Do nothing, as a pool's thresholds only say when it gives memory back."""

    on_device_get_mem_pool = on_device_get_default_mem_pool
