"""Which numbers of the CUDA and HIP in a file's strings become knobs."""


def test_constants_of_one_name_and_value_move_together(adopt):
    adopted = adopt('''
        """#define IN_THE_DOCSTRING 1"""
        THREADS = 256
        SOURCE = f"""
        #define THREADS 256  // #define REMARK 2
        /* constexpr int OLD_TILE = 8; */
        #define MASK 0x1f
        constexpr int kTileM = 64u, kRatio = THREADS / 2;
        __global__ void scale() {{ int chunk = 0; const int threads = 256; }}
        """
        FLAGS = ["-DUNROLL=4", "-O3"]
    ''')
    assert list(adopted.knobs) == ["threads", "tile_m", "unroll"]
    assert adopted.knobs["threads"].range == [64, 128, 256, 512, 1024]
    source = adopted.render(({}, {"threads": 128, "tile_m": 32, "unroll": 8}))
    wanted = adopted.text.replace("256", "128").replace("64u", "32u").replace("L=4", "L=8")
    assert source.endswith(wanted)


def test_arguments_of_templates_and_macros_are_named_by_their_parameters(adopt):
    adopted = adopt(r'''
        SOURCE = r"""
        template <typename T, int NUM_WARPS> __global__ void __launch_bounds__(256) sum(T *x) {}
        #define LAUNCH(K_, STAGES) if (k == K_) run<K_, STAGES>();
        void go() {
            sum<float, 4><<<1, 128>>>(x);
            dim3 block(16, 8);
            dim3 grid(n / block.x, m / 8);
            LAUNCH(7168, 3) LAUNCH(2048, 2)
            LAUNCH(64, 2)
        }"""
    ''')
    assert list(adopted.knobs) == ["num_warps", "threads_x", "stages"]
    assert adopted.left == {("<<<...>>>", 5), ("LAUNCH", 9)}
    source = adopted.render(({"k": 2048}, {"stages": 4}), ({}, {"num_warps": 2, "threads_x": 32}))
    for text in ("LAUNCH(7168, 3) LAUNCH(2048, 4)", "sum<float, 2>", "block(32, 8)"):
        assert text in source
