# A CPU head and spot GPU workers on AWS. Checked against Ray's schema, and NOT LAUNCHED.
# docs/clusters.md creates what this file names, and fills in its three placeholders.
cluster_name: stylefnm # the head's role may start and end only instances tagged with this
auth_mode: token # `ray up` copies ~/.ray/auth_token to the head, and the head to each worker
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # `ray down` terminates, and leaves no disk to pay for
  security_group:
    GroupName: stylefnm # if it is missing, Ray makes one with SSH open to everyone

auth:
  ssh_user: ubuntu

docker:
  image: ACCOUNT_ID.dkr.ecr.us-west-2.amazonaws.com/stylefnm:IMAGE_TAG
  container_name: stylefnm
  pull_before_run: false # a tag never changes, and a later `ray up` would find the login expired
  disable_automatic_runtime_detection: true
  run_options:
    - --ulimit nofile=65536:65536
    - --env AWS_DEFAULT_REGION=us-west-2
  head_run_options:
    - --env MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    - --env STYLEFNM_MAX_GPUS=4 # Ray does not tell a job how far the cluster may grow
    - --volume /home/ubuntu/record:/home/ray/record
  worker_run_options:
    - --gpus all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # for drivers alone: about 1.5 GB for each running trial
    node_config:
      InstanceType: r7i.xlarge
      IamInstanceProfile: {Name: stylefnm-head}
      <<: &machine
        ImageId: AMI_ID
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1} # tasks that need no GPU run here too
    node_config:
      InstanceType: g6.2xlarge # one L4
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: stylefnm-worker}
      <<: *machine

cluster_synced_files: []
initialization_commands:
  - mkdir -p /home/ubuntu/record
  - >-
    aws ecr get-login-password --region us-west-2 |
    docker login --username AWS --password-stdin ACCOUNT_ID.dkr.ecr.us-west-2.amazonaws.com

# The image has everything. Left out, these would default to installing packages.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  # MLflow asks for no password, so it listens on loopback. Its files go to the bucket.
  - >-
    healthy() { wget --quiet --output-document=/dev/null http://127.0.0.1:5000/health; };
    healthy || setsid --fork mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:////home/ray/record/mlflow.db
    --artifacts-destination s3://stylefnm-ACCOUNT_ID/mlflow
    </dev/null >>/home/ray/record/mlflow.log 2>&1;
    for _ in $(seq 60); do healthy && break; sleep 2; done; healthy
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
