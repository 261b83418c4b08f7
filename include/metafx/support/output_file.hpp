#pragma once

// Writes a file whole or not at all, so that a reader or a failure never meets half of one.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <functional>
#include <metafx/support/error.hpp>
#include <optional>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

namespace metafx::detail {

using WriteContent = std::function<void(std::ostream&)>;

// Names the cause that `errno` has.
inline void require_written(bool holds, const std::filesystem::path& file) {
  if (!holds) fail(file.string(), " cannot be written: ", std::generic_category().message(errno));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

// What a path that is to be written leads to, behind its symbolic links.
class OutputTarget {
 public:
  explicit OutputTarget(const std::filesystem::path& file) : given_(file), path_(std::filesystem::absolute(file)) {
    std::error_code error;
    for (int links = 0; std::filesystem::is_symlink(path_, error) && !is_own_descriptor(); ++links) {
      require<Error>(links < most_links, file.string(), " cannot be written: its symbolic links form a loop");
      path_ = path_.parent_path() / std::filesystem::read_symlink(path_);
    }
    status_ = std::filesystem::status(path_, error);
  }

  // A terminal, a pipe, or what the shell has opened for this process, as `/dev/stdout` is. It is only added to.
  [[nodiscard]] bool is_stream() const {
    return is_own_descriptor() || std::filesystem::is_fifo(status_) || std::filesystem::is_character_file(status_);
  }

  [[nodiscard]] bool replaces_file() const { return !is_stream() && std::filesystem::is_regular_file(status_); }

  // Throws what can be known before anything is written.
  void check() const {
    if (is_stream()) return;
    require<Error>(!std::filesystem::exists(status_) || replaces_file(), given_.string(),
                   " cannot be replaced: it is not a file");
    if (replaces_file()) {
      // The superuser may write anything, so the mode is asked too.
      using enum std::filesystem::perms;
      const bool is_writable = (status_.permissions() & (owner_write | group_write | others_write)) != none;
      require<Error>(is_writable && ::access(path_.c_str(), W_OK) == 0, given_.string(),
                     " cannot be replaced: it is read-only");
    }
    require_written(::access((path_.parent_path() / ".").c_str(), W_OK) == 0, given_);
  }

  void write(const WriteContent& content) const {
    check();
    if (is_stream()) return append(content);
    replace(content);
  }

 private:
  static constexpr int most_links = 40;

  [[nodiscard]] bool is_own_descriptor() const {
    std::error_code error;
    return std::filesystem::is_symlink(path_, error) &&
           std::filesystem::equivalent(path_.parent_path(), "/proc/self/fd", error);
  }

  // Opening a descriptor's path anew would start at another offset than the process's own writes.
  void append(const WriteContent& content) const {
    std::ostringstream text;
    content(text);
    const Descriptor stream(is_own_descriptor() ? ::dup(std::stoi(path_.filename()))
                                                : ::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    require_written(stream.is_open(), given_);
    for (std::string_view rest = text.view(); !rest.empty();) {
      const ssize_t count = ::write(stream.number(), rest.data(), rest.size());
      if (count < 0 && errno == EPIPE) return;  // the reader has seen enough
      require_written(count >= 0 || errno == EINTR, given_);
      if (count > 0) rest.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  // The new file gets a name only when it is whole and on the disk, so even a killed process leaves nothing behind.
  // Some file systems, such as NFS, have no nameless files.
  void replace(const WriteContent& content) const {
    const std::filesystem::path folder = path_.parent_path();
    const std::filesystem::path partial = folder / concat(".metafx-", std::random_device()(), ".tmp");
    const mode_t mode = replaces_file() ? 0600 : 0666;
    const int nameless = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    const Descriptor made(nameless >= 0 ? nameless
                                        : ::open(partial.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    require_written(made.is_open(), given_);
    const std::string path_of_made = nameless >= 0 ? concat("/proc/self/fd/", nameless) : partial.string();
    try {
      std::ofstream out(path_of_made, std::ios::binary);
      if (out.is_open()) content(out);
      out.close();
      require_written(out.good(), given_);
      if (replaces_file()) copy_owner_and_mode(made);
      require_written(::fsync(made.number()) == 0, given_);
      require_written(
          nameless < 0 || ::linkat(AT_FDCWD, path_of_made.c_str(), AT_FDCWD, partial.c_str(), AT_SYMLINK_FOLLOW) == 0,
          given_);
      require_written(::rename(partial.c_str(), path_.c_str()) == 0, given_);
    } catch (...) {
      ::unlink(partial.c_str());
      throw;
    }
    // Not every folder can be synced, and the file is in its place either way.
    ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).number());
  }

  void copy_owner_and_mode(const Descriptor& made) const {
    struct stat old{};
    require_written(::stat(path_.c_str(), &old) == 0, given_);
    // What the old group might do, this user's own group may not.
    const bool has_group =
        ::fchown(made.number(), old.st_uid, old.st_gid) == 0 || ::fchown(made.number(), ::geteuid(), old.st_gid) == 0;
    require_written(::fchmod(made.number(), old.st_mode & (has_group ? 0777U : 0707U)) == 0, given_);
  }

  std::filesystem::path given_;
  std::filesystem::path path_;
  std::filesystem::file_status status_;
};

}  // namespace metafx::detail
