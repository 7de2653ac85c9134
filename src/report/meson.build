report_sources = []
