// One page that draws itself from the JSON report inside it. Its sources are in page/.
#include "report/report.h"

#include "report/page.h"

void report_as_html(const struct report *report, struct text *text)
{
    text_raw(text, (const char *)page_before_report);
    report_as_json(report, text);
    text_raw(text, (const char *)page_after_report);
}
