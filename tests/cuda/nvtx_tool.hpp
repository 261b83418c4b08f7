#pragma once

// A tool that NVTX calls as it would call Nsight, through its static injection.

#include <nvtx3/nvToolsExt.h>

#include <string>

namespace metafx::testing {

// A push is "[name|" and a pop is "]".
inline std::string& nvtx_log() {
  static std::string log;
  return log;
}

inline int log_push(const char* name) {
  nvtx_log().append("[").append(name).append("|");
  return NVTX_NO_PUSH_POP_TRACKING;
}

inline int log_pop() {
  nvtx_log().append("]");
  return NVTX_NO_PUSH_POP_TRACKING;
}

// Nonzero is success.
inline int attach_to_nvtx(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&log_push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&log_pop);
  return 1;
}

inline bool install_nvtx_tool() {
  InitializeInjectionNvtx2_fnptr = attach_to_nvtx;
  return true;
}

}  // namespace metafx::testing
