# Deploys the flows to a work pool whose workers have CoDrive installed and see the workspace:
#   CODRIVE_WORKSPACE=$PWD prefect deploy --all
name: codrive

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $CODRIVE_WORKSPACE }}"

definitions:
  shared: &shared
    name: pool
    work_pool: {name: codrive}

deployments:
  - {<<: *shared, entrypoint: codrive.flows.pipelines.pipeline}
  - {<<: *shared, entrypoint: codrive.flows.pipelines.collection}
  - {<<: *shared, entrypoint: codrive.flows.pipelines.data}
  - {<<: *shared, entrypoint: codrive.flows.pipelines.training}
  - {<<: *shared, entrypoint: codrive.flows.pipelines.evaluation}
  - {<<: *shared, entrypoint: codrive.flows.pipelines.ablations}
