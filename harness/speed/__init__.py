"""Why a kernel is slow: figures read from its code, and the advice that follows from them."""
