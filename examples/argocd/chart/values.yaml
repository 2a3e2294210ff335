replicas: 1
region: ""
currency: EUR
