id: pypi
display_name: Python packages
description: Install from the index that your pip uses
category: data
nacre:
  registry: pip
  config:
    url: {}
    file_hosts: {}
