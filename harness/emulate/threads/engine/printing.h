// A kernel's printf.
#pragma once
#include <cstdio>
#include <string>

#include "accesses.h"

namespace kettle {

inline std::string text_at(u64 address, Site site) {
    std::string text;
    while (const char next = *static_cast<const char*>(kettle_load_1(address++, site)))
        text += next;
    return text;
}

// Takes the arguments one by one from the buffer, in which each is aligned to its size.
struct PrintArguments {
    u64 next;

    template <class T>
    T take() {
        next = (next + 2 * sizeof(T) - 1) & -sizeof(T);
        return reinterpret_cast<const T*>(next)[-1];
    }
};

}  // namespace kettle

extern "C" void kettle_print(u64 format, u64 buffer, Site site) {
    using namespace kettle;
    if (!settings.prints) return;
    const std::string text = text_at(format, site);
    PrintArguments arguments{buffer};
    for (u64 at = 0; at < text.size(); ++at) {
        const u64 end = text[at] == '%' ? text.find_first_not_of("#-+ 0123456789.hlz", at + 1) : at;
        if (end == at || end == text.npos) {
            putchar(text[at]);
            continue;
        }
        const std::string field = text.substr(at, end + 1 - at);
        const char kind = text[at = end];
        const auto has_room = [&] { return kettle_is_local(arguments.next); };
        if (kind == '%')
            putchar('%');
        else if (!has_room() || !strchr("cdiouxXpsaAeEfFgG", kind))
            fputs(field.c_str(), stdout);
        else if (kind == 's')
            printf(field.c_str(), text_at(arguments.take<u64>(), site).c_str());
        else if (strchr("aAeEfFgG", kind))
            printf(field.c_str(), arguments.take<double>());
        else if (kind == 'p' || field.find_first_of("lz") != field.npos)
            printf(field.c_str(), arguments.take<u64>());
        else
            printf(field.c_str(), arguments.take<u32>());
    }
}
