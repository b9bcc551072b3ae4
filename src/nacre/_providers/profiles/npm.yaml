id: npm
display_name: npm packages
description: Install from the registries that your npm uses
category: data
nacre:
  registry: npm
  config:
    url: {}
    file_hosts: {}
  environment:
    npm_config_update_notifier: "false"
