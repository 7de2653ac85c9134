# What the shim and the command share. It needs only libc.
report_sources = files(
  'as_json.c', 'as_text.c', 'estimate.c', 'headline.c', 'json.c', 'map.c', 'ranking.c', 'report.c', 'snapshot.c',
  'stacks.c', 'suppressions.c', 'tables.c', 'text.c')
in_process_sources = files('in_process.c', 'own_names.c')
shim_sources += report_sources + in_process_sources

# What the command adds for `vacate report` and for naming frames.
page = custom_target('page',
  input: files('page/embed.py', 'page/page.html',
    'page/page.css', 'page/elements.js', 'page/timeline.js', 'page/flame.js', 'page/page.js'),
  output: 'page.h',
  command: [python, '@INPUT@', '@OUTPUT@'])
rich_format_sources = files('as_html.c', 'as_pprof.c') + page
naming_sources = rich_format_sources + files(
  '../cli/debug_info.c', '../cli/module_files.c', '../cli/range_index.c', '../cli/report.c',
  '../cli/serve_names.c', '../cli/symbolize.c')
