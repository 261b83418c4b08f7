#pragma once

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <metafx/support/error.hpp>
#include <system_error>
#include <vector>

namespace metafx::detail {

// For good, this thread and those that it starts can neither empty, rename nor remove a file: they get EROFS. It guards
// against accidents, and is no sandbox.
inline void keep_thread_from_replacing_files() {
  constexpr sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EROFS);
  constexpr sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  const auto refuse_call = [&](std::uint32_t call) {
    filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), refuse});
  };
  refuse_call(SYS_truncate);
  refuse_call(SYS_unlinkat);
  refuse_call(SYS_renameat2);
#ifdef SYS_rename  // Newer architectures have only the calls above.
  for (const std::uint32_t call : std::initializer_list<std::uint32_t>{SYS_creat, SYS_unlink, SYS_rename, SYS_renameat})
    refuse_call(call);
#endif
  filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
                               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                               BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TRUNC, 0, 1), refuse, allow});
  const sock_fprog program{static_cast<std::uint16_t>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    fail("files cannot be protected from the program, as seccomp is not available: ",
         std::generic_category().message(errno));
}

}  // namespace metafx::detail
