// The reports.

#include <metafx/report/html.ipp>
#include <metafx/report/plan_text.ipp>
#include <metafx/report/profile_text.ipp>
