// torch's headers name this type whenever they are compiled as HIP.
#pragma once

namespace thrust {

template <class T>
struct complex {
    __host__ __device__ complex(T real = T(), T imaginary = T());
    __host__ __device__ T real() const;
    __host__ __device__ T imag() const;
};

#define KETTLE_COMPLEX(Result, name) \
    template <class T, class... Others> __host__ __device__ Result name(const complex<T>&, Others...);
KETTLE_COMPLEX(T, abs) KETTLE_COMPLEX(T, arg)
KETTLE_COMPLEX(complex<T>, exp) KETTLE_COMPLEX(complex<T>, log) KETTLE_COMPLEX(complex<T>, log10)
KETTLE_COMPLEX(complex<T>, sqrt) KETTLE_COMPLEX(complex<T>, pow)
KETTLE_COMPLEX(complex<T>, sin) KETTLE_COMPLEX(complex<T>, cos) KETTLE_COMPLEX(complex<T>, tan)
KETTLE_COMPLEX(complex<T>, asin) KETTLE_COMPLEX(complex<T>, acos) KETTLE_COMPLEX(complex<T>, atan)
KETTLE_COMPLEX(complex<T>, sinh) KETTLE_COMPLEX(complex<T>, cosh) KETTLE_COMPLEX(complex<T>, tanh)
KETTLE_COMPLEX(complex<T>, asinh) KETTLE_COMPLEX(complex<T>, acosh) KETTLE_COMPLEX(complex<T>, atanh)
template <class T> __host__ __device__ complex<T> polar(const T&, const T&);

}  // namespace thrust
