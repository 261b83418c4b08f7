#pragma once

// An .ipp file has the bodies of what the header beside it declares. By default that header includes it. With
// METAFX_COMPILED only a file of src/ does, and the program links the library.
#ifdef METAFX_COMPILED
#define METAFX_INLINE
#else
#define METAFX_INLINE inline
#endif
